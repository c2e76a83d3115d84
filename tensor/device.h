// Devices, and the memory that tensors take on them.
#pragma once

#include <weft/tensor/api.h>

#include <cstdint>
#include <iosfwd>
#include <string>

namespace weft {

/// Where a tensor's memory is, and where its ops run. Tensors never change device implicitly.
class Device {
 public:
  /// The CPU.
  constexpr Device() = default;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {Kind::cuda, index}; }

  constexpr bool is_cpu() const { return kind_ == Kind::cpu; }
  constexpr bool is_cuda() const { return kind_ == Kind::cuda; }
  constexpr int index() const { return index_; }

  friend constexpr bool operator==(Device, Device) = default;

 private:
  enum class Kind : std::uint8_t { cpu, cuda };
  constexpr Device(Kind kind, int index) : kind_(kind), index_(index) {}

  Kind kind_ = Kind::cpu;
  int index_ = 0;
};

/// "cpu", or "cuda:0" and so on.
WEFT_API std::string to_string(Device device);
WEFT_API std::ostream& operator<<(std::ostream& out, Device device);

/// The device's name, and the kernels and libraries that serve it. Throws if it cannot be used.
WEFT_API std::string describe(Device device);

/// The GPUs that weft can use. If there are none, `describe(Device::cuda())` throws the reason.
WEFT_API int cuda_device_count();

/// Lets a GPU round the f32 inputs of matmuls and convolutions to TF32, which keeps 11 significant
/// bits of 24, so that its tensor cores can take them. It starts off.
WEFT_API void set_tf32(bool allowed);
/// Whether `set_tf32` has allowed it.
WEFT_API bool tf32();

/// The bytes that tensors take on a device.
struct MemoryUse {
  std::int64_t in_use = 0;       ///< held by live tensors
  std::int64_t peak = 0;         ///< the most that `in_use` has been, since `reset_peak_memory`
  std::int64_t cached = 0;       ///< freed, and kept for reuse
  std::int64_t allocations = 0;  ///< the number of requests that the cache could not serve
};

/// What this process's tensors take on the device now, and have taken at most.
WEFT_API MemoryUse memory_use(Device device = {});

/// Sets the peak to what is in use now, to measure that of the work that follows.
WEFT_API void reset_peak_memory(Device device = {});

/// Hands cached memory back to the system.
WEFT_API void release_cached_memory(Device device = {});

}  // namespace weft
