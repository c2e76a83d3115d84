// A matrix product from tiles: B is packed into panels a block at a time, and A is read in place.
#include <Eigen/Core>
#include <array>
#include <numeric>

#include "tensor/cpu/tile.h"

namespace weft::cpu::tiles {
namespace {

// A block of B stays in the second-level cache, and six rows of A's block in the first.
constexpr Index block_depth = 256;
constexpr Index block_columns = 128;

void multiply_block(const Matrix<float>& a, const Matrix<float>& b, const Matrix<float>& out,
                    float* panels) {
  for (Index k = 0; k < a.columns; k += block_depth) {
    const Term term{0, 0, std::min(block_depth, a.columns - k)};
    pack(b.row_range(k, k + term.depth), panels, term.depth * tile_columns);
    for (Index row = 0; row < out.rows; row += tile_rows) {
      const Index rows = std::min(tile_rows, out.rows - row);
      Tile tile{a.at(row, k),   a.row_step,   a.column_step, panels,
                out.at(row, 0), out.row_step, k > 0};
      std::array<float, block_depth * 8> strip;
      if (!a.is_row_major()) {  // in place, each step in depth would be a cache line of its own
        const bool whole_vector = a.rows - row >= 8;
        for (Index i = 0; i < term.depth; ++i) {
          if (whole_vector) {
            std::memcpy(&strip[i * 8], a.at(row, k + i), 8 * sizeof(float));
          } else {
            std::copy_n(a.at(row, k + i), rows, &strip[i * 8]);
          }
        }
        tile.a = strip.data();
        tile.a_row_step = 1;
        tile.a_depth_step = 8;
      }
      for (Index column = 0; column < out.columns; column += tile_columns) {
        compute(tile, rows, {&term, 1});
        tile.b += term.depth * tile_columns;
        tile.out += tile_columns;
      }
    }
  }
}

}  // namespace

void pack(const Matrix<float>& m, float* panels, Index panel_step) {
  if (m.column_step == 1) {
    for (Index k = 0; k < m.rows; ++k) {
      for (Index panel = 0; panel < m.columns / tile_columns; ++panel) {
        std::memcpy(panels + panel * panel_step + k * tile_columns, m.at(k, panel * tile_columns),
                    tile_columns * sizeof(float));
      }
    }
    return;
  }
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

bool multiply(const Matrix<float>& a, const Matrix<float>& b, const Matrix<float>& out) {
  if (out.columns % tile_columns != 0 || out.rows < 4 * tile_rows) return false;
  const Index work = out.rows * out.columns * a.columns / multiplications_per_element;
  const Index workers = threads_for(work);
  // Threads split the columns first, since those that split the rows each pack the same B.
  const Index column_blocks = divide_up(out.columns, block_columns);
  const Index row_blocks =
      column_blocks >= 4 * workers ? 1 : workers / std::gcd(workers, column_blocks);
  const Index rows = divide_up(out.rows, row_blocks * tile_rows) * tile_rows;
  const Array panels = scratch({threads(), block_depth * block_columns});

  parallel_tasks(column_blocks * divide_up(out.rows, rows), work, [&](Index task) {
    const Index left = task % column_blocks * block_columns;
    const Index right = std::min(left + block_columns, out.columns);
    const Index top = task / column_blocks * rows;
    const Index bottom = std::min(top + rows, out.rows);
    multiply_block(
        a.row_range(top, bottom), b.column_range(left, right),
        out.row_range(top, bottom).column_range(left, right),
        panels.data<float>() + (workers == 1 ? 0 : omp_get_thread_num()) * panels.shape()[1]);
  });
  return true;
}

}  // namespace weft::cpu::tiles
