#include "tools/cli/doctor.h"

#include <fmt/format.h>
#include <weft/weft.h>

#include "config.h"
#include "io/files.h"
#include "tensor/backend.h"
#include "tensor/fail.h"

namespace weft::tools {
namespace {

/// Prints what `find` returns, or why it failed.
bool show(const char* name, const auto& find) {
  try {
    fmt::print("{:<15}{}\n", name, find());
    return true;
  } catch (const Error& error) {
    fmt::print("{:<15}unavailable: {}\n", name, error.what());
    return false;
  }
}

/// Returns false if the GPU exists but does not start, or fails a self-test.
bool show_gpu(Device device) {
  if (!show(to_string(device).c_str(), [&] { return describe(device); }))
    return cuda_device_count() == 0;
  bool works = true;
  backend(device).self_test([&](const SelfTest& test) {
    constexpr std::array outcomes{"passed", "unavailable", "FAILED"};
    fmt::print("  {:<16}{}: {}\n", test.name, outcomes[static_cast<int>(test.outcome)],
               test.detail);
    std::fflush(stdout);  // the next test may hang or crash
    works &= test.outcome != SelfTest::Outcome::failed;
  });
  return works;
}

}  // namespace

int doctor(const std::string& cudnn_properties) {
  if (std::error_code error; std::filesystem::exists(cudnn_properties, error))
    fail<InputError>("--cudnn-properties {} exists; give a new file", cudnn_properties);
  show("weft", version);
  show("build", [] { return WEFT_BUILD; });
  show("libraries", [] { return WEFT_LIBRARIES; });
  bool works = show("cpu", [] { return describe(Device::cpu()); });
  show("threads",
       [] { return fmt::format("{}, on {} available cores", threads(), available_cores()); });
  for (int index = 0; index < std::max(1, cuda_device_count()); ++index)
    works &= show_gpu(Device::cuda(index));
  show("fashion-mnist", [] {
    const datasets::Dataset data = datasets::load("fashion-mnist");
    return fmt::format("{} training and {} test images", data.train.labels.size(),
                       data.test.labels.size());
  });
  if (!cudnn_properties.empty())
    io::write_atomically(cudnn_properties, backend(Device::cuda()).serialized_properties());
  return works ? 0 : 1;
}

}  // namespace weft::tools
