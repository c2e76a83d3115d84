// What all of weft's kernels share: launching, grid-stride loops, and loading 16 bytes at a time.
//
// No kernel adds floats atomically, so every sum has a fixed order, and the same inputs give the
// same bits.
#pragma once

#include <cuda_runtime.h>

#include "tensor/cuda/cuda_backend.h"
#include "tensor/kernels/dispatch.h"

namespace weft::cuda {

constexpr int block_size = 256;
constexpr int warp_size = 32;

/// Asking for only two blocks on a multiprocessor leaves a thread up to 128 registers. Left to
/// itself, ptxas would spill a few to fit one more block.
#define WEFT_KERNEL __global__ __launch_bounds__(block_size, 2)

struct Grid {
  dim3 blocks;
  unsigned threads;
};

/// For a grid-stride loop with `first_item` and `item_step`: blocks to fill the GPU twice at most.
inline Grid grid_for(const Gpu& gpu, Index items) {
  const Index blocks = std::min<Index>(divide_up(items, block_size), 16 * gpu.multiprocessors());
  return {dim3(static_cast<unsigned>(blocks)),
          static_cast<unsigned>(std::min<Index>(items, block_size))};
}

__device__ inline Index first_item() { return Index{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline Index item_step() { return Index{gridDim.x} * blockDim.x; }

template <class... Parameters, class... Arguments>
void launch(const Gpu& gpu, void (*kernel)(Parameters...), Grid grid,
            const Arguments&... arguments) {
  if (grid.blocks.x == 0) return;  // nothing to do, which CUDA treats as an error
  cudaLaunchConfig_t config{};
  config.gridDim = grid.blocks;
  config.blockDim = dim3(grid.threads);
  config.stream = gpu.stream();
  // The first launch loads the kernel, which takes memory.
  gpu.retry_with_room(
      [&] { check(cudaLaunchKernelEx(&config, kernel, arguments...), "a kernel's launch"); });
}

/// Adjacent elements, loaded by one instruction. Loops over them must unroll, or the pack spills.
template <class T, int Width>
struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Pack {
  std::array<T, Width> lanes;

  __device__ T& operator[](int lane) { return lanes[lane]; }
  __device__ const T& operator[](int lane) const { return lanes[lane]; }

  __device__ static Pack of(T value) {
    Pack pack;
    for (int lane = 0; lane < Width; ++lane) pack[lane] = value;
    return pack;
  }
};

/// The elements in a full pack of the widest of the types.
template <class... T>
constexpr int pack_width = 16 / static_cast<int>(std::max({sizeof(T)...}));

/// The type that a pack is loaded and stored as. No instruction moves more than four lanes.
template <class T, int Width>
using Moved =
    std::conditional_t<(Width > 4), Pack<std::uint32_t, sizeof(T) * Width / 4>, Pack<T, Width>>;

template <int Width, class T>
__device__ Pack<T, Width> load(const T* from) {
  return std::bit_cast<Pack<T, Width>>(*reinterpret_cast<const Moved<T, Width>*>(from));
}

template <int Width, class T>
__device__ void store(T* to, const Pack<T, Width>& pack) {
  *reinterpret_cast<Moved<T, Width>*>(to) = std::bit_cast<Moved<T, Width>>(pack);
}

/// The same, by the pack's index. In an unrolled loop, nvcc splits a store at an element offset.
template <int Width, class T>
__device__ void store_pack(T* array, Index number, const Pack<T, Width>& pack) {
  reinterpret_cast<Moved<T, Width>*>(array)[number] = std::bit_cast<Moved<T, Width>>(pack);
}

template <class To, class From, int Width>
__device__ Pack<To, Width> converted(const Pack<From, Width>& from) {
  Pack<To, Width> pack;
  for (int lane = 0; lane < Width; ++lane) pack[lane] = static_cast<To>(from[lane]);
  return pack;
}

/// A pack, in the type that it is computed in.
template <int Width, class T>
__device__ Pack<Computed<T>, Width> load_computed(const T* from) {
  return converted<Computed<T>>(load<Width>(from));
}

/// Whether the arrays are aligned to a pack. A view can start anywhere.
template <class... Arrays>
bool start_at_packs(int width, const Arrays&... arrays) {
  return (
      (reinterpret_cast<std::uintptr_t>(arrays.data()) % (width * size_of(arrays.dtype())) == 0) &&
      ...);
}

/// An array for a kernel to read. A scalar on the CPU is passed by value instead.
template <class T>
struct Input {
  const T* data;
  Computed<T> number;

  static Input of(const Array& x) {
    if (!x.device().is_cpu()) return {x.data<T>(), {}};
    if (x.dtype() == DType::bf16) return {nullptr, *x.data<T>()};
    return {nullptr, *x.data<Computed<T>>()};
  }

  __device__ Computed<T> operator[](Index offset) const {
    return data != nullptr ? Computed<T>(data[offset]) : number;
  }
};

/// Returns whether the index is in range. It records the first that is not.
__device__ inline bool accepts(const IndexCheck& range, Index index) {
  if (index >= 0 && index < range.size) return true;
  if (range.fault->op == 0) {
    range.fault->index = index;
    range.fault->size = range.size;
    range.fault->op = range.op;
  }
  return false;
}

}  // namespace weft::cuda
