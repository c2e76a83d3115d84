// The microkernel of weft's GEMM: a tile of the result, summed in registers.
#pragma once

#include <array>
#include <span>

#include "tensor/cpu/gemm/pairs.h"

namespace weft::cpu::gemm {

constexpr Index tile_rows = 6;
constexpr Index tile_columns = (lanes == 16 ? 4 : 2) * lanes;  // AVX2 has only sixteen registers

/// One term of a tile's sum: `depth` numbers of each row of A from offset `a` on, times the rows of
/// B from `b` on.
struct Term {
  Index a;
  Index b;
  Index depth;
};

/// Cache lines that later tiles will need. The microkernel requests them one at a time between its
/// multiplications, so that memory is read while it computes.
class Prefetches {
 public:
  /// Drops those that no tile had time for.
  void clear() { next_ = end_ = 0; }
  /// `count` is in words of 32 bits.
  void add(const void* first, Index count) {
    using Addresses [[gnu::vector_size(vector_bytes), gnu::may_alias, gnu::aligned(8)]] =
        std::uintptr_t;
    constexpr Index width = vector_bytes / 8;
    const auto address = reinterpret_cast<std::uintptr_t>(first);
    const Index lines =
        std::min((static_cast<Index>(address % 64) + 4 * count + 63) >> 6, capacity - end_);
    Addresses next = {};
    for (Index i = 0; i < width; ++i) next[i] = 64 * i;
    next += address;
    for (Index i = 0; i < lines; i += width, next += 64 * width)
      *reinterpret_cast<Addresses*>(&lines_[end_ + i]) = next;
    end_ += lines;
  }

 private:
  friend struct Tile;
  static constexpr Index capacity = 1024;
  std::array<const float*, capacity + 8> lines_;
  Index next_ = 0;
  Index end_ = 0;
};

struct Tile {
  std::array<const float*, tile_rows> a;  ///< all must be readable, even beyond `rows`
  Index a_step = 1;                       ///< along the depth
  const float* b;                         ///< a panel: rows that are `tile_columns` apart
  std::array<void*, tile_rows> out;
  Index rows;
  Index columns;                ///< `b` is padded to whole vectors
  bool add = false;             ///< to what `out` holds
  const float* bias = nullptr;  ///< or else to this row, padded to whole vectors if `narrows`
  bool in_pairs = false;        ///< whether `a` and `b` hold pairs of bf16
  bool narrows = false;         ///< whether `out` is in bf16

  /// The rows of `a` and `out` from `row` on. The columns are those of `out`.
  static Tile at(const Matrix<float>& a, const float* b, const Matrix<float>& out, Index row,
                 bool add, bool in_pairs = false) {
    Tile tile{{},          a.column_step, b,       {},      std::min(tile_rows, out.rows - row),
              out.columns, add,           nullptr, in_pairs};
    for (Index i = 0; i < tile_rows; ++i) {
      tile.a[i] = a.at(row + std::min(i, tile.rows - 1), 0);
      tile.out[i] = out.at(row + std::min(i, tile.rows - 1), 0);
    }
    return tile;
  }

  /// Sets `out` to the sum of the terms. More than `tile_columns` columns take several panels,
  /// which are `panel_step` apart.
  void compute(std::span<const Term> terms, Index panel_step, Prefetches& prefetches) const;

 private:
  template <Index Vectors, bool Pairs>
  void compute_panel(std::span<const Term> terms, const float* panel, Index column,
                     Prefetches& prefetches) const;
  /// Of `count` columns, or a vector's if that is fewer.
  void store(Vector sum, float* row, Index column, Index count) const;
  void store(Vector sum, BFloat16* row, Index column, Index count) const;
};

/// Copies the column-major `m` to rows that are `row_step` apart.
void copy_transposed(const Matrix<float>& m, float* to, Index row_step);

/// A matrix B, as panels of `tile_columns` columns.
struct Panels {
  float* data;
  Index depth;
  Index columns;

  static Index size(Index depth, Index columns) {
    return divide_up(columns, tile_columns) * depth * tile_columns;
  }
  Index step() const { return depth * tile_columns; }
  float* at(Index row, Index column) const {
    return data + column / tile_columns * step() + row * tile_columns + column % tile_columns;
  }
  /// Copies `m` to the rows from `row` on, and the columns from the panel at `column` on.
  void pack(const Matrix<float>& m, Index row = 0, Index column = 0) const;
  /// The same for pairs of rows. A column-major `m` must pair up.
  void pack(const Matrix<BFloat16>& m, Index row = 0, Index column = 0) const;
  /// The same on all threads, for [1, rows, columns] in f32 or bf16.
  void pack_in_parallel(const Array& m, Index row = 0) const;
};

/// Sets `out` to the first rows of `b`, or adds them, weighted by `a`. All should be in the cache.
void multiply_block(const Matrix<float>& a, const Panels& b, Index b_row, const Matrix<float>& out,
                    bool add, bool in_pairs, Prefetches& prefetches);

inline Array scratch(const Shape& shape) { return Array::empty(shape, DType::f32, Device::cpu()); }

/// The size of the even parts that `size` needs so that none is over `most`: a multiple of `unit`.
inline Index even_part(Index size, Index most, Index unit) {
  return divide_up(divide_up(size, divide_up(size, most)), unit) * unit;
}

/// `parallel_tasks`, where `task(i, memory)` has `size` numbers to itself while it runs.
void tasks_with_scratch(Index count, Index work, Index size, const auto& task) {
  const bool is_alone = count < 2 || threads_for(work) == 1;
  const Index whole_lines = divide_up(size, 16) * 16;
  const Array memory = scratch({is_alone ? 1 : threads(), whole_lines});
  parallel_tasks(count, work, [&](Index i) {
    task(i, memory.data<float>() + (is_alone ? 0 : team_member()) * whole_lines);
  });
}

}  // namespace weft::cpu::gemm
