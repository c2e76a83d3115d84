// Finds and loads the backend for a device.
#include "tensor/backend.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "tensor/allocator.h"
#include "tensor/fail.h"

namespace weft {
namespace {

/// The instruction sets that this CPU has and weft has kernels for, best first.
std::vector<std::string> instruction_sets() {
  std::vector<std::string> sets;
#if defined(__x86_64__)
  __builtin_cpu_init();  // a user's static constructor may get here before the runtime's
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    sets.emplace_back("avx512");
  }
  if (avx2) sets.emplace_back("avx2");
#endif
#if defined(__aarch64__)
  sets.emplace_back("neon");
#else
  sets.emplace_back("baseline");
#endif
  return sets;
}

std::string chosen_instruction_set() {
  const std::vector<std::string> sets = instruction_sets();
  const char* asked = std::getenv("WEFT_CPU_ISA");
  if (asked == nullptr || *asked == '\0') return sets.front();
  if (std::find(sets.begin(), sets.end(), asked) == sets.end()) {
    fail<InputError>("WEFT_CPU_ISA is '{}', but this CPU runs only {}", asked,
                     fmt::join(sets, ", "));
  }
  return asked;
}

/// The folder that holds this library. It is fixed at load time, before a program can change its
/// working directory.
const std::filesystem::path& library_folder() {
  static const std::filesystem::path folder = [] {
    Dl_info self{};
    dladdr(reinterpret_cast<void*>(&instruction_sets), &self);
    return std::filesystem::absolute(self.dli_fname).parent_path();
  }();
  return folder;
}
[[maybe_unused]] const auto& folder_at_load_time = library_folder();

Backend& load(const std::string& name, int device_index) {
  const std::filesystem::path path = library_folder() / ("libweft-" + name + ".so");
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "weft_backend");
  if (entry == nullptr) fail("cannot load the kernels that belong beside libweft: {}", dlerror());
  return *reinterpret_cast<decltype(&weft_backend)>(entry)(device_index);
}

struct Runtime {
  Backend& backend;
  Allocator allocator;
};

Runtime& runtime(Device device) {
  if (!device.is_cpu()) {
    fail<InputError>("device {} cannot be used: weft has no CUDA backend; use the cpu", device);
  }
  // Never destroyed, since a user's static tensors may outlive any static of ours.
  static Runtime* const cpu = [] {
    Backend& loaded = load("cpu-" + chosen_instruction_set(), 0);
    return new Runtime{loaded, {loaded, /*is_host=*/true}};
  }();
  return *cpu;
}

}  // namespace

Backend& backend(Device device) { return runtime(device).backend; }

Allocator& allocator(Device device) { return runtime(device).allocator; }

}  // namespace weft
