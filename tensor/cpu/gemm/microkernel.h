// The microkernel of weft's GEMM: a tile of the result, two vectors wide, summed in registers.
#pragma once

#include <cstring>
#include <span>

#include "tensor/cpu/gemm/engines.h"

namespace weft::cpu::gemm {

constexpr Index lanes = vector_bytes / sizeof(float);
constexpr Index tile_rows = lanes == 16 ? 8 : 6;  // AVX2 has only sixteen registers
constexpr Index tile_columns = 2 * lanes;

/// One term of a tile's sum: `depth` columns of A times `depth` rows of B, at these offsets.
struct Term {
  Index a;
  Index b;
  Index depth;
};

struct Tile {
  const float* a;
  Index a_row_step;
  Index a_depth_step;
  const float* b;  ///< a panel: rows of `tile_columns` numbers, one after the other
  float* out;
  Index out_row_step;
  bool add;                     ///< to what `out` holds
  const float* bias = nullptr;  ///< or else to this row
};

template <Index Rows>
[[gnu::noinline]] void compute_rows(const Tile& tile, std::span<const Term> terms) {
  using Vector [[gnu::vector_size(4 * lanes), gnu::may_alias]] = float;
  Vector sums[Rows][2] = {};  // NOLINT(*-avoid-c-arrays): a template would drop the attributes
  const Index row_step = tile.a_row_step;
  const Index depth_step = tile.a_depth_step;
#pragma GCC unroll 8
  for (Index row = 0; row < Rows; ++row) __builtin_prefetch(tile.out + row * tile.out_row_step, 1);
  for (const Term& term : terms) {
    const float* a = tile.a + term.a;
    const auto* b = reinterpret_cast<const Vector*>(tile.b + term.b);
#pragma GCC unroll 4
    for (Index k = 0; k < term.depth; ++k, a += depth_step, b += 2) {
      __builtin_prefetch(b + 16);
      if (lanes > 8) __builtin_prefetch(b + 17);
#pragma GCC unroll 8
      for (Index row = 0; row < Rows; ++row) {
        sums[row][0] += a[row * row_step] * b[0];
        sums[row][1] += a[row * row_step] * b[1];
      }
    }
  }
#pragma GCC unroll 8
  for (Index row = 0; row < Rows; ++row) {
    float* out = tile.out + row * tile.out_row_step;
    const float* before = tile.add ? out : tile.bias;
#pragma GCC unroll 2
    for (Index half = 0; half < 2; ++half) {  // a row need not be aligned
      Vector sum = {};
      if (before != nullptr) std::memcpy(&sum, before + lanes * half, sizeof sum);
      sum += sums[row][half];
      std::memcpy(out + lanes * half, &sum, sizeof sum);
    }
  }
}

/// Sets the tile's first `rows` rows, or all if that is fewer, to the sum of the terms.
template <Index Most = tile_rows>
void compute(const Tile& tile, Index rows, std::span<const Term> terms) {
  if constexpr (Most > 1) {
    if (rows < Most) return compute<Most - 1>(tile, rows, terms);
  }
  compute_rows<Most>(tile, terms);
}

/// Copies `m` into panels that are `panel_step` apart. The last is padded with zeros.
void pack(const Matrix<float>& m, float* panels, Index panel_step);

/// The weight as [panels, taps, depth, tile_columns]. The depth is channels forward, else filters.
Array packed_taps(const Convolution& convolution, bool forward);

/// Takes channels and filters that fill whole panels. Returns false where it would be slower.
bool convolve_by_winograd(const Convolution& convolution, Convolution::Part unknown);

inline Array scratch(const Shape& shape) { return Array::empty(shape, DType::f32, Device::cpu()); }

/// `parallel_tasks`, where `task(i, memory)` has `size` numbers to itself while it runs.
void tasks_with_scratch(Index count, Index work, Index size, const auto& task) {
  const bool is_alone = count < 2 || threads_for(work) == 1;
  const Array memory = scratch({is_alone ? 1 : threads(), size});
  parallel_tasks(count, work, [&](Index i) {
    task(i, memory.data<float>() + (is_alone ? 0 : omp_get_thread_num()) * size);
  });
}

}  // namespace weft::cpu::gemm
