// Blocked GEMM: B is packed into panels a block at a time, and a row-major A is read in place.
#include <Eigen/Core>
#include <array>

#include "tensor/cpu/gemm/microkernel.h"

namespace weft::cpu::gemm {
namespace {

// A block of B stays in the L2 cache, and a tile's rows of A's block in L1.
constexpr Index block_depth = 256;
constexpr Index block_columns = 256;
constexpr Index block_rows = 8 * tile_rows;  // whole cache lines of a transposed A
constexpr Index strip_width = 8;             // a tile's rows, in 32 bytes

/// The size of the even parts that `size` needs so that none is over `most`: a multiple of `unit`.
Index even_part(Index size, Index most, Index unit) {
  return divide_up(divide_up(size, divide_up(size, most)), unit) * unit;
}

/// Copies each tile's rows of a transposed `a` into a strip. In place, each step in depth would be
/// a cache line of its own.
void pack_strips(const Matrix<float>& a, float* strips) {
  for (Index k = 0; k < a.columns; ++k) {
    const float* from = a.at(0, k);
    for (Index line = 0; line < block_rows; line += 16)
      __builtin_prefetch(from + 16 * a.column_step + line);
    float* to = strips + k * strip_width;
    Index row = 0;
    for (; row + tile_rows <= a.rows; row += tile_rows, to += block_depth * strip_width)
      std::memcpy(to, from + row, tile_rows * sizeof(float));
    for (Index i = 0; row + i < a.rows; ++i) to[i] = from[row + i];
  }
}

/// A row of tiles. The last may be narrow, and then goes through a full-size buffer.
void compute_across(Tile tile, Index rows, Index columns, Index depth) {
  const Term term{0, 0, depth};
  for (Index turn = 0; columns >= tile_columns; columns -= tile_columns, ++turn) {
    for (Index k = 0; turn < tile_rows && tile.a_depth_step == 1 && k < depth; k += 16)
      __builtin_prefetch(tile.a + (tile_rows + turn) * tile.a_row_step + k, 0, 2);  // next tile
    compute(tile, rows, {&term, 1});
    tile.b += depth * tile_columns;
    tile.out += tile_columns;
    if (tile.bias != nullptr) tile.bias += tile_columns;
  }
  if (columns == 0) return;
  std::array<float, tile_rows * tile_columns> whole;
  compute({tile.a, tile.a_row_step, tile.a_depth_step, tile.b, whole.data(), tile_columns, false},
          rows, {&term, 1});
  for (Index row = 0; row < rows; ++row) {
    float* out = tile.out + row * tile.out_row_step;
    for (Index j = 0; j < columns; ++j) {
      const float before = tile.add ? out[j] : tile.bias != nullptr ? tile.bias[j] : 0;
      out[j] = before + whole[row * tile_columns + j];
    }
  }
}

/// One thread's part.
void multiply_part(const Matrix<float>& a, const Matrix<float>& b, const float* bias,
                   const Matrix<float>& out, float* panels) {
  alignas(64) std::array<float, block_rows / tile_rows * block_depth * strip_width> strips;
  const Index width = even_part(out.columns, block_columns, tile_columns);
  const Index most_depth = even_part(a.columns, block_depth, 1);
  for (Index left = 0; left < out.columns; left += width) {
    const Index columns = std::min(width, out.columns - left);
    for (Index k = 0; k < a.columns; k += most_depth) {
      const Index depth = std::min(most_depth, a.columns - k);
      pack(b.row_range(k, k + depth).column_range(left, left + columns), panels,
           depth * tile_columns);
      for (Index row = 0; row < out.rows; row += tile_rows) {
        Tile tile{a.at(row, k),      a.row_step,   1,     panels,
                  out.at(row, left), out.row_step, k > 0, bias == nullptr ? nullptr : bias + left};
        if (!a.is_row_major()) {
          if (row % block_rows == 0) {
            pack_strips(
                a.row_range(row, std::min(row + block_rows, a.rows)).column_range(k, k + depth),
                strips.data());
          }
          tile.a = &strips[row % block_rows / tile_rows * block_depth * strip_width];
          tile.a_row_step = 1;
          tile.a_depth_step = strip_width;
        }
        compute_across(tile, std::min(tile_rows, out.rows - row), columns, depth);
      }
    }
  }
}

/// How many parts to split a result's rows and columns into. Each row part packs all of B, and each
/// column part reads all of A. Large parts are split further, for load balancing.
std::pair<Index, Index> split(Index rows, Index columns, Index workers) {
  constexpr Index most_rows = 576;
  const Index natural = divide_up(rows, most_rows) * divide_up(columns, block_columns);
  const Index parts = divide_up(natural, workers) * workers;
  const auto cost = [&](Index row_parts) {
    return 2 * row_parts * columns + parts / row_parts * rows;
  };
  Index best = 1;
  for (Index count = 2; count <= parts; ++count) {
    if (parts % count == 0 && cost(count) < cost(best)) best = count;
  }
  return {best, parts / best};
}

void pack_transposed(const Matrix<float>& m, float* panels, Index panel_step) {
  using Square = Eigen::Matrix<float, 8, 8>;
  using Strided = Eigen::Map<Square, Eigen::Unaligned, Eigen::OuterStride<>>;
  for (Index column = 0; column < m.columns; column += 8) {
    float* to = panels + column / tile_columns * panel_step + column % tile_columns;
    Index k = 0;
    for (; k + 8 <= m.rows; k += 8) {
      Square square = Strided(m.at(k, column), Eigen::OuterStride<>(m.column_step));
      square.transposeInPlace();
      Strided(to + k * tile_columns, Eigen::OuterStride<>(tile_columns)) = square;
    }
    for (; k < m.rows; ++k) {
      for (Index j = 0; j < 8; ++j) to[k * tile_columns + j] = *m.at(k, column + j);
    }
  }
}

}  // namespace

void pack(const Matrix<float>& m, float* panels, Index panel_step) {
  const Index whole = m.columns / tile_columns;
  if (m.column_step != 1)
    pack_transposed(m.column_range(0, whole * tile_columns), panels, panel_step);
  for (Index k = 0; k < m.rows && m.column_step == 1; ++k) {
    for (Index panel = 0; panel < whole; ++panel) {
      __builtin_prefetch(m.at(k + 4, panel * tile_columns));
      std::memcpy(panels + panel * panel_step + k * tile_columns, m.at(k, panel * tile_columns),
                  tile_columns * sizeof(float));
    }
  }
  for (Index k = 0; k < m.rows && m.columns % tile_columns != 0; ++k) {
    float* to = panels + whole * panel_step + k * tile_columns;
    std::fill_n(to, tile_columns, 0.0F);
    for (Index j = 0; j < m.columns % tile_columns; ++j) to[j] = *m.at(k, whole * tile_columns + j);
  }
}

bool multiply(const Array& a, const Array& b, const Array& bias, const Array& out) {
  const Index batch = out.shape()[0];
  const Index rows = out.shape()[1];
  const Index columns = out.shape()[2];
  const Index depth = a.shape()[2];
  if (columns < tile_columns || rows < 4 * tile_rows || depth == 0) return false;
  const Index work = out.size() * depth / multiplications_per_element;

  const auto [row_parts, others] = split(rows, columns, divide_up(threads_for(work), batch));
  const Index column_parts = others;  // clang 16 cannot capture a binding
  const Index parts = row_parts * column_parts;
  const Index height = divide_up(rows, row_parts * tile_rows) * tile_rows;
  const Index width = divide_up(columns, column_parts * tile_columns) * tile_columns;

  const Index panels_size = std::min(depth, block_depth) * std::min(width, block_columns);
  tasks_with_scratch(batch * parts, work, panels_size, [&](Index task, float* panels) {
    const Index item = task / parts;
    const Index top = task % parts / column_parts * height;
    const Index left = task % column_parts * width;
    if (top >= rows || left >= columns) return;
    const Index bottom = std::min(top + height, rows);
    const Index right = std::min(left + width, columns);
    multiply_part(matrix_of<float>(a, item).row_range(top, bottom),
                  matrix_of<float>(b, item).column_range(left, right),
                  bias.defined() ? bias.data<float>() + left : nullptr,
                  matrix_of<float>(out, item).row_range(top, bottom).column_range(left, right),
                  panels);
  });
  return true;
}

}  // namespace weft::cpu::gemm
