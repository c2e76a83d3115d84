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

/// A tile's sums. The loops over them are unrolled, so that they stay in registers.
template <Index Vectors>
struct Sums {
  // NOLINTNEXTLINE(*-avoid-c-arrays): a template would drop the attributes
  Vector values[tile_rows][Vectors] = {};

  /// The outer product of column `at` of A with a row of B.
  template <bool Pairs>
  [[gnu::always_inline]] void add(const std::array<const float*, tile_rows>& a, Index at,
                                  const float* row_of_b) {
#pragma GCC unroll 8
    for (Index row = 0; row < tile_rows; ++row) {
#pragma GCC unroll 4
      for (Index v = 0; v < Vectors; ++v) {
        const Vector b = reinterpret_cast<const Vector*>(row_of_b)[v];
        if constexpr (Pairs) {
          values[row][v] = add_dot_products(values[row][v], a[row] + at, b);
        } else {
          values[row][v] += a[row][at] * b;
        }
      }
    }
  }

  [[gnu::always_inline]] void for_each(Index rows, const auto& body) const {
#pragma GCC unroll 8
    for (Index row = 0; row < tile_rows; ++row) {
      if (row == rows) break;
#pragma GCC unroll 4
      for (Index v = 0; v < Vectors; ++v) body(row, v, values[row][v]);
    }
  }
};

}  // namespace

[[gnu::always_inline]] inline void Tile::store(Vector sum, float* row, Index column,
                                               Index count) const {
  const float* before = add ? row : bias;
  const bool adds = add || bias != nullptr;
  if (count < lanes) [[unlikely]] {
    for (Index j = 0; j < count; ++j) row[column + j] = sum[j] + (adds ? before[column + j] : 0);
    return;
  }
  if (adds) sum += *reinterpret_cast<const Vector*>(before + column);
  *reinterpret_cast<Vector*>(row + column) = sum;
}

[[gnu::always_inline]] inline void Tile::store(Vector sum, BFloat16* row, Index column,
                                               Index count) const {
  if constexpr (has_pairs) {
    if (bias != nullptr) sum += *reinterpret_cast<const Vector*>(bias + column);
    if (add) {  // with the bits that a separate addition would give
      std::array<BFloat16, lanes> rounded;
      store_narrowed(sum, rounded.data(), lanes);
      sum = load_widened(rounded.data(), lanes) + load_widened(row + column, count);
    }
    store_narrowed(sum, row + column, count);
  }
}

template <Index Vectors, bool Pairs>
[[gnu::noinline]] void Tile::compute_panel(std::span<const Term> terms, const float* panel,
                                           Index column, Prefetches& prefetches) const {
  Sums<Vectors> sums;
  const float* const* line = prefetches.lines_.data() + prefetches.next_;
  const float* const* const last_line = prefetches.lines_.data() + prefetches.end_;
  const std::array<const float*, tile_rows> from = a;
  const Index step = a_step;
  for (const Term& term : terms) {
    Index at = term.a;
    const float* row_of_b = panel + term.b * tile_columns;
    const auto advance = [&]() __attribute__((always_inline)) {
      sums.template add<Pairs>(from, at, row_of_b);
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

  const Tile own = *this;  // which no store can change, so it stays in registers
  const auto store_as = [&]<class T>(T) __attribute__((always_inline)) {
    sums.for_each(
        own.rows, [&](Index row, Index v, Vector sum) __attribute__((always_inline)) {
          const Index first = column + v * lanes;
          own.store(sum, static_cast<T*>(own.out[row]), first,
                    v + 1 < Vectors ? lanes : own.columns - first);
        });
  };
  has_pairs&& narrows ? store_as(BFloat16()) : store_as(0.0F);
}

void Tile::compute(std::span<const Term> terms, Index panel_step, Prefetches& prefetches) const {
  const float* panel = b;
  for (Index column = 0; column < columns; column += tile_columns, panel += panel_step) {
    const Index vectors = divide_up(std::min(tile_columns, columns - column), lanes);
    const auto if_it_has = [&]<Index Vectors>(std::integral_constant<Index, Vectors>) {
      if (vectors != Vectors) return;
      if constexpr (has_pairs) {
        if (in_pairs) return compute_panel<Vectors, true>(terms, panel, column, prefetches);
      }
      compute_panel<Vectors, false>(terms, panel, column, prefetches);
    };
    [&]<Index... Less>(std::integer_sequence<Index, Less...>) {
      (if_it_has(std::integral_constant<Index, Less + 1>()), ...);
    }(std::make_integer_sequence<Index, tile_columns / lanes>());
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

void Panels::pack(const Matrix<BFloat16>& m, Index row, Index column) const {
  if (m.column_step != 1) return pack(words_of(m.transposed()).transposed(), row, column);
  for (Index k = 0; k < m.rows; k += 2) {
    for (Index left = 0; left < m.columns; left += tile_columns) {
      if constexpr (has_pairs)
        interleave(m.at(k, left), k + 1 < m.rows ? m.at(k + 1, left) : nullptr,
                   std::min(tile_columns, m.columns - left), at(row + k / 2, column + left));
    }
  }
}

void Panels::pack_in_parallel(const Array& m, Index row) const {
  const auto pack_as = [&]<class T>(const Matrix<T>& whole) {
    // A task reads long runs of memory: rows of a row-major matrix, and columns of the other kind.
    const Index height = (whole.column_step == 1 ? 16 : 256) * per_word<T>;
    const Index width = whole.column_step == 1 ? 1024 : tile_columns;
    const Index down = divide_up(whole.rows, height);
    parallel_tasks(down * divide_up(whole.columns, width), m.size(), [&](Index task) {
      const Index top = task % down * height;
      const Index left = task / down * width;
      pack(whole.row_range(top, std::min(top + height, whole.rows))
               .column_range(left, std::min(left + width, whole.columns)),
           row + top / per_word<T>, left);
    });
  };
  m.dtype() == DType::bf16 ? pack_as(matrix_of<BFloat16>(m, 0)) : pack_as(matrix_of<float>(m, 0));
}

void multiply_block(const Matrix<float>& a, const Panels& b, Index b_row, const Matrix<float>& out,
                    bool add, bool in_pairs, Prefetches& prefetches) {
  const Term term{0, b_row, a.columns};
  for (Index left = 0; left < out.columns; left += tile_columns) {
    const Matrix<float> strip = out.column_range(left, std::min(left + tile_columns, out.columns));
    for (Index row = 0; row < out.rows; row += tile_rows)
      Tile::at(a, b.at(0, left), strip, row, add, in_pairs).compute({&term, 1}, 0, prefetches);
  }
}

}  // namespace weft::cpu::gemm
