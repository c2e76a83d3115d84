// Finds the devices, and loads each one's backend.
#include <dlfcn.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "tensor/backend.h"
#include "tensor/fail.h"
#include "tensor/on_exit.h"
#include "tensor/runtime/allocator.h"

namespace weft {
namespace {

std::atomic<bool> allows_tf32 = false;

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

const char* own_file() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&instruction_sets), &self);
  return self.dli_fname;
}

/// The folder that holds this library. It is fixed at load time, before a program can change its
/// working directory.
const std::filesystem::path& library_folder() {
  static const std::filesystem::path folder = std::filesystem::absolute(own_file()).parent_path();
  return folder;
}
[[maybe_unused]] const auto& folder_at_load_time = library_folder();

/// Throws, with the loader's reason, if the library or the function is not there.
template <class Function>
Function* load(const std::filesystem::path& path, const char* name) {
  // A backend needs this library's symbols, even where it came with a plugin that keeps them local.
  dlopen(own_file(), RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, name);
  if (entry == nullptr)
    fail("cannot load the backend library, which must be in libweft's folder: {}", dlerror());
  return reinterpret_cast<Function*>(entry);
}

/// Never destroyed, since a user's static tensors may outlive any static of ours.
struct Runtime {
  Runtime(const std::filesystem::path& library, Device device)
      : backend(*load<decltype(weft_backend)>(library, "weft_backend")(device.index())),
        allocator(backend, device.is_cpu()) {}

  Backend& backend;
  Allocator allocator;
};

/// Threads that the driver starts meanwhile inherit the mask, so they get no launcher's signals.
struct SignalsBlocked {
  SignalsBlocked() {
    sigset_t blocked;
    sigemptyset(&blocked);
    for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) sigaddset(&blocked, number);
    pthread_sigmask(SIG_BLOCK, &blocked, &outer);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &outer, nullptr); }
  sigset_t outer{};
};

/// NVIDIA's libraries take 200 MB and much of a second, so they load only if there is a driver.
struct Gpus {
  Gpus() {
    const SignalsBlocked blocked;
    const char* other = std::getenv("WEFT_CUDA_LIBRARY");
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    if (visible != nullptr && (*visible == '\0' || *visible == '-')) {
      why_none = "CUDA_VISIBLE_DEVICES hides every GPU";
      return;
    }
    if (other != nullptr && *other != '\0') {
      library = other;
    } else if (dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL) == nullptr) {
      why_none = "no NVIDIA driver is installed (libcuda.so.1 is missing)";
      return;
    }
    try {
      if (std::error_code error; !std::filesystem::exists(library, error)) {
        fail("{} is missing, so weft needs building with -Dcuda=enabled", library.string());
      }
      count = load<decltype(weft_device_count)>(library, "weft_device_count")();
      runtimes = std::vector<std::atomic<Runtime*>>(count);
    } catch (const Error& error) {
      why_none = error.what();
      has_driver = true;
    }
  }

  static Gpus& all() {
    static Gpus* const gpus = new Gpus;
    return *gpus;
  }

  Runtime& runtime(Device device) {
    if (count == 0)
      fail<InputError>("device {} cannot be used: {}; fix that, or use the cpu", device, why_none);
    if (device.index() < 0 || device.index() >= count) {
      fail<InputError>("device {} cannot be used: the last GPU is {}", device,
                       Device::cuda(count - 1));
    }
    std::atomic<Runtime*>& found = runtimes[device.index()];
    if (found == nullptr) {
      const std::lock_guard lock(mutex);
      const SignalsBlocked blocked;
      if (found == nullptr) found = new Runtime(library, device);
    }
    return *found;
  }

  std::filesystem::path library = library_folder() / "libweft-cuda.so";
  int count = 0;
  std::string why_none;     ///< why the count is 0
  bool has_driver = false;  ///< whether loading failed although there is a driver
  std::mutex mutex;
  std::vector<std::atomic<Runtime*>> runtimes;
};

/// With thread binding on, OpenMP pins the thread that loads it to the first core. The data
/// loader's threads and all ranks would inherit that one core, so binding is off while it loads.
/// Its threads, which oneDNN uses, would also spin for milliseconds on cores that others need.
Runtime* start_cpu() {
  const char* binding = std::getenv("OMP_PROC_BIND");
  const std::string asked = binding == nullptr ? "" : binding;
  const bool would_bind = !asked.empty() || std::getenv("OMP_PLACES") != nullptr ||
                          std::getenv("GOMP_CPU_AFFINITY") != nullptr;
  if (would_bind) setenv("OMP_PROC_BIND", "false", 1);
  const bool sets_spin =
      std::getenv("OMP_WAIT_POLICY") == nullptr && std::getenv("GOMP_SPINCOUNT") == nullptr;
  if (sets_spin) setenv("GOMP_SPINCOUNT", "3000", 1);
  const OnExit restore([&] {
    if (sets_spin) unsetenv("GOMP_SPINCOUNT");
    if (would_bind)
      asked.empty() ? unsetenv("OMP_PROC_BIND") : setenv("OMP_PROC_BIND", asked.c_str(), 1);
  });
  return new Runtime(library_folder() / ("libweft-cpu-" + chosen_instruction_set() + ".so"),
                     Device::cpu());
}

Runtime& runtime(Device device) {
  if (device.is_cuda()) return Gpus::all().runtime(device);
  static Runtime* const cpu = start_cpu();
  return *cpu;
}

}  // namespace

int cuda_device_count() { return Gpus::all().count; }

Device device_for(int rank) {
  const Gpus& gpus = Gpus::all();
  if (gpus.count > 0) return Device::cuda(rank % gpus.count);
  static std::atomic_flag said;
  if (gpus.has_driver && rank == 0 && !said.test_and_set()) {
    fmt::print(stderr, "weft: using the CPU, since no GPU can be used: {}\n", gpus.why_none);
  }
  return Device::cpu();
}

Backend& backend(Device device) { return runtime(device).backend; }

Allocator& allocator(Device device) { return runtime(device).allocator; }

bool has_fused(Device device, Fused group) { return backend(device).has(group); }

std::string describe(Device device) { return backend(device).describe(); }

void set_tf32(bool allowed) { allows_tf32 = allowed; }
bool tf32() { return allows_tf32; }

MemoryUse memory_use(Device device) { return allocator(device).use(); }
void reset_peak_memory(Device device) { allocator(device).reset_peak(); }
void release_cached_memory(Device device) { allocator(device).release_cached(); }

}  // namespace weft
