// Found in place of CUB's header of this name. It declares the one overload that weft calls.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>

// NOLINTBEGIN(readability-identifier-naming): the names are CUB's
namespace cub {

template <class T>
struct DoubleBuffer {
  DoubleBuffer(T* current, T* alternate) : d_buffers{current, alternate} {}

  std::array<T*, 2> d_buffers;
  int selector = 0;  ///< the current buffer
};

struct DeviceRadixSort {
  static cudaError_t SortPairs(void* workspace, std::size_t& workspace_bytes,
                               DoubleBuffer<std::uint64_t>& keys,
                               DoubleBuffer<std::int64_t>& values, std::int64_t count,
                               int begin_bit, int end_bit, cudaStream_t stream);
};

}  // namespace cub
// NOLINTEND(readability-identifier-naming)
