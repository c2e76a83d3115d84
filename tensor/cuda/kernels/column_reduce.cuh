// Reducing each column of a matrix to one total, for sums, softmax and batch statistics.
#pragma once

#include <bit>

#include "tensor/cuda/kernels/launch.cuh"

namespace weft::cuda {

/// Columns that run along the middle of [outer, size, inner].
struct Middle {
  Index size;
  Index inner;

  __device__ Index start_of(Index column) const {
    return column / inner * size * inner + column % inner;
  }
};

/// How threads cover a matrix. A block takes a tile of `width` columns at a time, with `height`
/// threads on each column. The grid's second dimension splits long columns into parts.
struct Tiling {
  Index rows;
  Index columns;
  /// Whether a column runs along memory. The loads are coalesced either way.
  bool is_along_memory;
  int width = 1;
  int height = 1;

  static Tiling of(Index rows, Index columns, bool is_along_memory) {
    const auto cover = [](Index count, int most) {
      return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min<Index>(count, most))));
    };
    const int height =
        cover(divide_up(rows, 4), is_along_memory ? block_size : block_size / cover(columns, 32));
    return {rows, columns, is_along_memory, cover(columns, block_size / height), height};
  }

  /// It splits columns until the GPU is full, but leaves each thread some rows.
  Grid grid(const Gpu& gpu, int blocks_per_multiprocessor) const {
    const Index enough = blocks_per_multiprocessor * gpu.multiprocessors();
    const Index tiles = std::min<Index>(divide_up(columns, width), 16 * gpu.multiprocessors());
    const Index parts = std::min(enough / std::max<Index>(tiles, 1), rows / (8 * height));
    return {dim3(static_cast<unsigned>(tiles), static_cast<unsigned>(std::max<Index>(parts, 1))),
            static_cast<unsigned>(width * height)};
  }

  /// This thread's index among those on its column.
  __device__ int depth() const {
    return static_cast<int>(is_along_memory ? threadIdx.x % height : threadIdx.x / width);
  }
  __device__ Index first_row() const { return Index{blockIdx.y} * height + depth(); }
  __device__ Index row_step() const { return Index{gridDim.y} * height; }

  /// Calls `body(this thread's column, whether the matrix has it)` for each of the block's tiles.
  /// All threads of the block make each call, so `body` may hold a barrier.
  template <class Body>
  __device__ void for_each_column(const Body& body) const {
    const Index index = is_along_memory ? threadIdx.x / height : threadIdx.x % width;
    for (Index first = Index{blockIdx.x} * width; first < columns;
         first += Index{gridDim.x} * width) {
      body(first + index, first + index < columns);
    }
  }
};

/// Merges the totals of a block's threads on one column, and returns the result to all of them.
/// It is static since GCC's AddressSanitizer guards only such a template's shared array.
template <class Total, class Merge>
// NOLINTNEXTLINE(misc-use-anonymous-namespace)
static __device__ Total merge_threads(const Tiling& tiling, Total total, const Merge& merge) {
  __shared__ std::array<Total, block_size> totals;
  if (tiling.height == 1) return total;
  const int self = static_cast<int>(threadIdx.x);
  const int step = tiling.is_along_memory ? 1 : tiling.width;
  totals[self] = total;
  __syncthreads();
  for (int half = tiling.height / 2; half > 0; half /= 2) {
    if (tiling.depth() < half) totals[self] = merge(totals[self], totals[self + half * step]);
    __syncthreads();
  }
  total = totals[self - tiling.depth() * step];
  __syncthreads();  // before the next call writes over it
  return total;
}

// A reducer has a type `Total`, a `start()`, and a `merge(a, b)`. Its `reader(column)` gives a
// function from a row to that element's total, and `finish(column, total)` writes a result.

/// With `partials`, it leaves each part's total there, as [parts, columns].
template <class Reducer>
WEFT_KERNEL void reduce_columns_kernel(Tiling tiling, Reducer reducer,
                                       typename Reducer::Total* partials) {
  using Total = typename Reducer::Total;
  tiling.for_each_column([&](Index column, bool exists) {
    Total total = Reducer::start();
    if (exists && tiling.rows > 0) {
      const auto read = reducer.reader(column);
      const Index step = tiling.row_step();
      Index row = tiling.first_row();
      for (; row + 3 * step < tiling.rows; row += 4 * step) {  // four loads in flight
        total = Reducer::merge(
            total, Reducer::merge(Reducer::merge(read(row), read(row + step)),
                                  Reducer::merge(read(row + 2 * step), read(row + 3 * step))));
      }
      for (; row < tiling.rows; row += step) total = Reducer::merge(total, read(row));
    }
    total = merge_threads(tiling, total,
                          [](const Total& a, const Total& b) { return Reducer::merge(a, b); });
    if (!exists || tiling.depth() > 0) return;
    if (partials != nullptr) {
      partials[blockIdx.y * tiling.columns + column] = total;
    } else {
      reducer.finish(column, total);
    }
  });
}

/// The same reducer, over the totals of the parts.
template <class Reducer>
struct OfPartials : Reducer {
  const typename Reducer::Total* partials;
  Index columns;

  __device__ auto reader(Index column) const {
    return [first = partials + column, step = columns](Index part) { return first[part * step]; };
  }
};

template <class Reducer>
void reduce_columns(const Gpu& gpu, const Tiling& tiling, const Reducer& reducer) {
  using Total = typename Reducer::Total;
  Total* const none = nullptr;
  const Grid grid = tiling.grid(gpu, 4);
  if (grid.blocks.y == 1)
    return launch(gpu, reduce_columns_kernel<Reducer>, grid, tiling, reducer, none);

  const Array partials =
      Array::empty({grid.blocks.y, tiling.columns, sizeof(Total)}, DType::u8, gpu.device());
  launch(gpu, reduce_columns_kernel<Reducer>, grid, tiling, reducer, partials.data<Total>());
  // There are few parts, so more threads on each column matter more than coalesced loads.
  const Tiling parts = Tiling::of(grid.blocks.y, tiling.columns, /*is_along_memory=*/true);
  launch(gpu, reduce_columns_kernel<OfPartials<Reducer>>, parts.grid(gpu, 0), parts,
         OfPartials<Reducer>{reducer, partials.data<Total>(), tiling.columns}, none);
}

}  // namespace weft::cuda
