// Included ahead of each .cu file, so that a plain C++ compiler turns its kernels into functions
// that threads.cpp calls once for each thread.
#pragma once

#include <cuda_runtime.h>

#include <bit>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

namespace weft::emulated {

/// The thread that is running.
struct Place {
  uint3 thread;
  uint3 block;
  dim3 threads;
  dim3 blocks;
};
extern Place place;

void barrier(int line);
std::uint64_t shuffle_xor_bits(unsigned members, std::uint64_t bits, int lanes);

template <class T>
T shuffle_xor(unsigned members, T value, int lanes) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) >= 4,
                "CUDA shuffles 32-bit and 64-bit numbers");
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  return std::bit_cast<T>(
      static_cast<Bits>(shuffle_xor_bits(members, std::bit_cast<Bits>(value), lanes)));
}

/// Threads run one at a time, so every operation is atomic, and a fence has nothing to do.
inline unsigned atomic_increment(unsigned* counter, unsigned limit) {
  return std::exchange(*counter, *counter >= limit ? 0 : *counter + 1);
}

using Arguments = std::vector<std::span<const std::byte>>;
cudaError_t launch_threads(const cudaLaunchConfig_t& config, const Arguments& arguments,
                           std::function<void()> thread);

/// Without its padding, where a stale address could lie.
template <class T>
std::span<const std::byte> bytes_of(T& argument) {
  static_assert(std::is_trivially_copyable_v<T>, "a kernel's arguments are copied as bytes");
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&argument);
  return std::as_bytes(std::span(&argument, 1));
#else
  return std::as_bytes(std::span(&argument, std::is_pointer_v<T> ? 1 : 0));
#endif
}

template <class... Parameters>
cudaError_t launch_kernel(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                          std::type_identity_t<Parameters>... arguments) {
  return launch_threads(*config, {bytes_of(arguments)...}, [=] { kernel(arguments...); });
}

}  // namespace weft::emulated

inline const uint3& threadIdx = weft::emulated::place.thread;
inline const uint3& blockIdx = weft::emulated::place.block;
inline const dim3& blockDim = weft::emulated::place.threads;
inline const dim3& gridDim = weft::emulated::place.blocks;

#undef __global__
#undef __device__
#undef __shared__
#undef __launch_bounds__
// NOLINTBEGIN(bugprone-reserved-identifier)
#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)
#define __syncthreads() weft::emulated::barrier(__LINE__)
#define __threadfence() static_cast<void>(0)
#define __shfl_xor_sync weft::emulated::shuffle_xor
#define atomicInc weft::emulated::atomic_increment
#define cudaLaunchKernelEx weft::emulated::launch_kernel
// NOLINTEND(bugprone-reserved-identifier)
