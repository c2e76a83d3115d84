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
    if (inner == 1) return column * size;
    return column / inner * size * inner + column % inner;
  }
};

/// How threads cover a matrix. A block takes a tile of `width` columns at a time, with `height`
/// threads on each column. Both are powers of two, and make whole warps. The grid's second
/// dimension splits long columns into parts.
struct Tiling {
  Index rows;
  Index columns;
  int width;
  int height;
  // Where a thread's index holds its column in the tile, and its depth.
  int column_shift = 0;
  int depth_shift = 0;

  /// The loads are coalesced whether or not a column runs along memory. If it does not, that takes
  /// `side_by_side` threads on adjacent columns.
  static Tiling of(Index rows, Index columns, bool is_along_memory, int side_by_side = warp_size) {
    const auto cover = [](Index count, int most) {
      return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min<Index>(count, most))));
    };
    const auto log2 = [](int power) { return std::countr_zero(static_cast<unsigned>(power)); };
    // A warp merges its totals without a barrier, which is worth a few more rows for each thread.
    const int tallest = rows <= 8 * warp_size ? warp_size : block_size;
    const int height = cover(divide_up(rows, 4),
                             is_along_memory ? tallest : block_size / cover(columns, side_by_side));
    const int width = std::max(cover(columns, block_size / height), warp_size / height);
    if (is_along_memory) return {rows, columns, width, height, log2(height), 0};
    return {rows, columns, width, height, 0, log2(width)};
  }

  /// It splits columns until the GPU is full, but leaves each thread some rows.
  Grid grid(const Gpu& gpu, int blocks_per_multiprocessor) const {
    const Index enough = blocks_per_multiprocessor * gpu.multiprocessors();
    const Index tiles = std::min<Index>(divide_up(columns, width), 16 * gpu.multiprocessors());
    const Index parts = std::min(enough / std::max<Index>(tiles, 1), rows / (8 * height));
    return {dim3(static_cast<unsigned>(tiles), static_cast<unsigned>(std::max<Index>(parts, 1))),
            static_cast<unsigned>(width * height)};
  }

  /// This thread's column in the tile, and its index among the threads on that column.
  __device__ int column() const {
    return static_cast<int>(threadIdx.x) >> column_shift & (width - 1);
  }
  __device__ int depth() const {
    return static_cast<int>(threadIdx.x) >> depth_shift & (height - 1);
  }
  __device__ Index first_row() const { return Index{blockIdx.y} * height + depth(); }
  __device__ Index row_step() const { return Index{gridDim.y} * height; }

  /// Calls `body(this thread's column, whether the matrix has it)` for each of the block's tiles.
  /// All threads of the block make each call, so `body` may hold a barrier.
  template <class Body>
  __device__ void for_each_column(const Body& body) const {
    for (Index first = Index{blockIdx.x} * width; first < columns;
         first += Index{gridDim.x} * width) {
      body(first + column(), first + column() < columns);
    }
  }
};

/// The value that the lane `this one ^ lanes` passes. The whole warp must make the call.
template <class T>
__device__ T shuffle_xor(const T& value, int lanes) {
  using Word = std::conditional_t<sizeof(T) % 8 == 0, double, float>;
  // NOLINTNEXTLINE(bugprone-sizeof-expression)
  auto words = std::bit_cast<std::array<Word, sizeof(T) / sizeof(Word)>>(value);
#pragma unroll
  for (Word& word : words) word = __shfl_xor_sync(0xFFFFFFFF, word, lanes);
  return std::bit_cast<T>(words);
}

/// Merges the totals of a block's threads on one column: by shuffles within each warp, and then
/// through shared memory. All threads make the call, and those that `want` it get the result.
/// It is static since GCC's AddressSanitizer guards only such a template's shared array.
template <class Total, class Merge>
// NOLINTNEXTLINE(misc-use-anonymous-namespace)
static __device__ Total merge_threads(const Tiling& tiling, Total total, const Merge& merge,
                                      bool wants = true) {
  __shared__ std::array<Total, block_size> totals;
  const int span = tiling.height << tiling.depth_shift;
  int step = 1 << tiling.depth_shift;  // between the threads whose totals are still apart
  for (; step < span && step < warp_size; step *= 2) total = merge(total, shuffle_xor(total, step));
  if (step == span) return total;
  const int self = static_cast<int>(threadIdx.x);
  totals[self] = total;
  __syncthreads();
  if (wants) {
    const int first = self & ~(span - step);
    total = totals[first];
    for (int next = step; next < span; next += step) total = merge(total, totals[first + next]);
  }
  __syncthreads();  // before the next call writes over it
  return total;
}

/// Whether all other blocks with this `blockIdx.x` have come here. If so, this block can read what
/// they wrote before. All threads make the call.
// NOLINTNEXTLINE(misc-use-anonymous-namespace)
static __device__ inline bool is_last_part(unsigned* counters) {
  __shared__ bool is_last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) {
    // At its limit, the counter wraps to 0.
    is_last = atomicInc(counters + blockIdx.x, gridDim.y - 1) == gridDim.y - 1;
    __threadfence();
  }
  __syncthreads();
  return is_last;
}

// A reducer has a type `Total`, a `start()`, and a `merge(a, b)`. Its `reader(column)` gives a
// function from a row to that element's total, and `finish(column, total)` writes a result.

/// The total of the rows `row`, `row + step` and so on, up to `rows`.
template <class Reducer>
__device__ auto total_of(const auto& read, Index row, Index step, Index rows) {
  auto total = Reducer::start();
  for (; row + 3 * step < rows; row += 4 * step) {  // four loads in flight
    total = Reducer::merge(
        total, Reducer::merge(Reducer::merge(read(row), read(row + step)),
                              Reducer::merge(read(row + 2 * step), read(row + 3 * step))));
  }
  for (; row < rows; row += step) total = Reducer::merge(total, read(row));
  return total;
}

/// If columns are split, a block has one tile, and leaves its totals in `partials` [parts,
/// columns]. The tile's last block merges those in a fixed order, so the result is the same
/// whichever it is.
template <class Reducer>
WEFT_KERNEL void reduce_columns_kernel(Tiling tiling, Reducer reducer,
                                       typename Reducer::Total* partials, unsigned* counters) {
  using Total = typename Reducer::Total;
  const auto merge = [](const Total& a, const Total& b) { return Reducer::merge(a, b); };
  tiling.for_each_column([&](Index column, bool exists) {
    const bool leads = exists && tiling.depth() == 0;
    Total total = Reducer::start();
    if (exists && tiling.rows > 0) {
      total = total_of<Reducer>(reducer.reader(column), tiling.first_row(), tiling.row_step(),
                                tiling.rows);
    }
    total = merge_threads(tiling, total, merge, leads);
    if (gridDim.y > 1) {
      if (leads) partials[blockIdx.y * tiling.columns + column] = total;
      if (!is_last_part(counters)) return;
      total = Reducer::start();
#pragma unroll 2
      for (Index part = tiling.depth(); exists && part < gridDim.y; part += tiling.height)
        total = merge(total, partials[part * tiling.columns + column]);
      total = merge_threads(tiling, total, merge, leads);
    }
    if (leads) reducer.finish(column, total);
  });
}

/// Threads that load 16 bytes each fill a cache line. A tile that is no wider has few partials.
constexpr int packs_in_line = 8;

template <class Reducer>
void reduce_columns(const Gpu& gpu, const Tiling& tiling, const Reducer& reducer) {
  using Total = typename Reducer::Total;
  const Grid grid = tiling.grid(gpu, 4);
  const Array partials =
      grid.blocks.y == 1
          ? Array()
          : Array::empty({grid.blocks.y, tiling.columns, sizeof(Total)}, DType::u8, gpu.device());
  launch(gpu, reduce_columns_kernel<Reducer>, grid, tiling, reducer, partials.data<Total>(),
         gpu.block_counters());
}

}  // namespace weft::cuda
