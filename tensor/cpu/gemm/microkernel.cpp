#include "tensor/cpu/gemm/microkernel.h"

#include <Eigen/Core>
#include <cstring>

namespace weft::cpu::gemm {
namespace {

/// Of at most `tile_columns` columns.
void pack_panel(const Matrix<float>& m, float* panel) {
  const bool is_transposed = m.column_step != 1;
  if (is_transposed) copy_transposed(m, panel, tile_columns);
  const Index copied = is_transposed ? m.columns : m.columns / lanes * lanes;
  const Index padded = divide_up(m.columns, lanes) * lanes;
  for (Index k = 0; k < m.rows; ++k) {
    float* to = panel + k * tile_columns;
#pragma GCC unroll 4
    for (Index j = 0; j < tile_columns; j += lanes) {
      if (is_transposed || j >= copied) break;
      __builtin_prefetch(m.at(k + 8, j));
      *reinterpret_cast<Vector*>(to + j) = *reinterpret_cast<const Vector*>(m.at(k, j));
    }
    for (Index j = copied; j < padded; ++j) to[j] = j < m.columns ? *m.at(k, j) : 0;
  }
}

}  // namespace

template <Index Vectors>
// NOLINTNEXTLINE(readability-function-cognitive-complexity)
[[gnu::noinline]] void Tile::compute_panel(std::span<const Term> terms, const float* panel,
                                           Index column, Prefetches& prefetches) const {
  // NOLINTNEXTLINE(*-avoid-c-arrays): a template would drop the attributes
  Vector sums[tile_rows][Vectors] = {};
  const float* const* line = prefetches.lines_.data() + prefetches.next_;
  const float* const* const last_line = prefetches.lines_.data() + prefetches.end_;
  const std::array<const float*, tile_rows> from = a;
  const Index step = a_step;
  for (const Term& term : terms) {
    Index at = term.a;
    const float* row_of_b = panel + term.b * tile_columns;
    const auto advance = [&]() __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (Index row = 0; row < tile_rows; ++row) {
#pragma GCC unroll 4
        for (Index v = 0; v < Vectors; ++v)
          // NOLINTNEXTLINE(*-avoid-c-arrays)
          sums[row][v] += from[row][at] * reinterpret_cast<const Vector*>(row_of_b)[v];
      }
      at += step;
      row_of_b += tile_columns;
    };
    if (term.depth % 2 == 1) advance();
    const float* const end = panel + (term.b + term.depth) * tile_columns;
    while (row_of_b != end) {
      if (line != last_line) __builtin_prefetch(*line++, 0, 2);
      if (lanes == 8) __builtin_prefetch(row_of_b + 8 * tile_columns);
      advance();
      advance();
    }
  }
  prefetches.next_ = line - prefetches.lines_.data();

  const Index used = columns - column;
#pragma GCC unroll 8
  for (Index row = 0; row < tile_rows; ++row) {
    if (row == rows) break;
    float* to = out[row] + column;
    const float* before = add ? to : bias != nullptr ? bias + column : nullptr;
#pragma GCC unroll 4
    for (Index v = 0; v < Vectors; ++v) {
      Vector sum = sums[row][v];
      if (v + 1 == Vectors && used < Vectors * lanes) [[unlikely]] {
        for (Index j = v * lanes; j < used; ++j)
          to[j] = sum[j % lanes] + (before != nullptr ? before[j] : 0);
        break;
      }
      if (before != nullptr) sum += reinterpret_cast<const Vector*>(before)[v];
      reinterpret_cast<Vector*>(to)[v] = sum;
    }
  }
}

void Tile::compute(std::span<const Term> terms, Index panel_step, Prefetches& prefetches) const {
  const float* panel = b;
  for (Index column = 0; column < columns; column += tile_columns, panel += panel_step) {
    const Index vectors = divide_up(std::min(tile_columns, columns - column), lanes);
    if (vectors == 1) compute_panel<1>(terms, panel, column, prefetches);
    if (vectors == 2) compute_panel<2>(terms, panel, column, prefetches);
    if constexpr (tile_columns > 2 * lanes) {
      if (vectors == 3) compute_panel<3>(terms, panel, column, prefetches);
      if (vectors == 4) compute_panel<4>(terms, panel, column, prefetches);
    }
  }
}

void copy_transposed(const Matrix<float>& m, float* to, Index row_step) {
  using Square = Eigen::Matrix<float, 8, 8>;
  using Strided = Eigen::Map<Square, Eigen::Unaligned, Eigen::OuterStride<>>;
  const Index rows = m.rows / 8 * 8;
  const Index columns = m.columns / 8 * 8;
  for (Index column = 0; column < columns; column += 8) {
    for (Index row = 0; row < rows; row += 8) {
      for (Index ahead = 0; ahead < 4; ++ahead)
        __builtin_prefetch(m.at(row, column + 8 + row % 16 / 2 + ahead), 0, 2);
      Square square = Strided(m.at(row, column), Eigen::OuterStride<>(m.column_step));
      square.transposeInPlace();
      Strided(to + row * row_step + column, Eigen::OuterStride<>(row_step)) = square;
    }
  }
  for (Index row = 0; row < m.rows; ++row) {
    for (Index column = row < rows ? columns : 0; column < m.columns; ++column)
      to[row * row_step + column] = *m.at(row, column);
  }
}

void Panels::pack(const Matrix<float>& m, Index row, Index column) const {
  for (Index left = 0; left < m.columns; left += tile_columns)
    pack_panel(m.column_range(left, std::min(left + tile_columns, m.columns)),
               at(row, column + left));
}

void Panels::pack_in_parallel(const Matrix<float>& m, Index row) const {
  // A task reads long runs of memory: rows of a row-major matrix, and columns of the other kind.
  const Index height = m.column_step == 1 ? 16 : 256;
  const Index width = m.column_step == 1 ? 1024 : tile_columns;
  const Index down = divide_up(m.rows, height);
  parallel_tasks(down * divide_up(m.columns, width), m.rows * m.columns, [&](Index task) {
    const Index top = task % down * height;
    const Index left = task / down * width;
    pack(m.row_range(top, std::min(top + height, m.rows))
             .column_range(left, std::min(left + width, m.columns)),
         row + top, left);
  });
}

void multiply_block(const Matrix<float>& a, const Panels& b, Index b_row, const Matrix<float>& out,
                    bool add, Prefetches& prefetches) {
  const Term term{0, b_row, a.columns};
  for (Index left = 0; left < out.columns; left += tile_columns) {
    const Matrix<float> strip = out.column_range(left, std::min(left + tile_columns, out.columns));
    for (Index row = 0; row < out.rows; row += tile_rows)
      Tile::at(a, b.at(0, left), strip, row, add).compute({&term, 1}, 0, prefetches);
  }
}

}  // namespace weft::cpu::gemm
