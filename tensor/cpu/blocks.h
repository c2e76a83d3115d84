// Sharing [blocks, rows, columns] among threads, so that each gets long runs within a block.
#pragma once

#include "tensor/cpu/parallel.h"

namespace weft::cpu {

/// Calls `body(block, first row, end row)`. `cost` is that of a row.
void parallel_rows(Index blocks, Index rows, Index cost, const auto& body) {
  parallel_ranges(blocks * rows, cost, [&](Index begin, Index end) {
    for (Index block = begin / rows; block * rows < end; ++block)
      body(block, std::max<Index>(begin - block * rows, 0), std::min(end - block * rows, rows));
  });
}

/// Calls `body(block, first column, end column)`, on strips that span several cache lines. `cost`
/// is that of a column.
void parallel_columns(Index blocks, Index columns, Index cost, const auto& body) {
  constexpr Index strip = 64;
  parallel_rows(blocks, divide_up(columns, strip), cost * std::min(columns, strip),
                [&](Index block, Index first, Index end) {
                  body(block, first * strip, std::min(end * strip, columns));
                });
}

}  // namespace weft::cpu
