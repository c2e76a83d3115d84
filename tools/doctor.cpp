#include "tools/doctor.h"

#include <fmt/format.h>
#include <weft/weft.h>

#include "config.h"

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

}  // namespace

int doctor() {
  show("weft", version);
  show("build", [] { return WEFT_BUILD; });
  show("libraries", [] { return WEFT_LIBRARIES; });
  const bool works = show("cpu", [] { return describe(Device::cpu()); });
  show("threads",
       [] { return fmt::format("{}, on {} available cores", threads(), available_cores()); });
  for (int index = 0; index < std::max(1, cuda_device_count()); ++index) {
    show(to_string(Device::cuda(index)).c_str(), [&] { return describe(Device::cuda(index)); });
  }
  show("fashion-mnist", [] {
    const datasets::Dataset data = datasets::load("fashion-mnist");
    return fmt::format("{} training and {} test images", data.train.labels.size(),
                       data.test.labels.size());
  });
  return works ? 0 : 1;
}

}  // namespace weft::tools
