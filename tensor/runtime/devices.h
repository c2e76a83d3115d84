// Choosing and checking devices, beneath the public tensor/device.h.
#pragma once

#include <weft/tensor/device.h>
#include <weft/tensor/dtype.h>

#include <functional>

namespace weft {

/// The GPU for this local rank, by round robin, or the CPU if no GPU can be used.
Device device_for(int rank);

/// Throws an `InputError` if the device's matmuls and convolutions cannot take this dtype.
WEFT_API void check_supports(Device device, DType dtype);

struct SelfTest {
  enum class Outcome : std::uint8_t { passed, unavailable, failed };

  std::string name;
  Outcome outcome;
  std::string detail;  ///< the relative error, or the reason
};

/// Compares each path through a vendor's library with the CPU's result, in a few seconds.
WEFT_API void self_test(Device device, const std::function<void(const SelfTest&)>& report);

/// cuDNN's description of the device, from which it can plan on a machine without one.
WEFT_API std::string serialized_properties(Device device);

}  // namespace weft
