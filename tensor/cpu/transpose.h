// A transposed copy, in square tiles, so that both sides use whole cache lines.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "tensor/kernels/portable.h"

namespace weft::cpu {

constexpr Index transposed_tile = 16;

/// Interleaving the two halves of a tile rotates the bits of each element's index by one, so four
/// such rounds swap the row with the column. The compiler turns each into vector shuffles.
template <class T>
void transpose_tile(const T* from, Index from_step, T* to, Index to_step) {
  constexpr Index side = transposed_tile;
  constexpr Index half = side * side / 2;
  using Tile = std::array<T, 2 * half>;
  const auto interleave = [](const Tile& in, Tile& out) {
    for (Index i = 0; i < half; ++i) {
      out[2 * i] = in[i];
      out[2 * i + 1] = in[half + i];
    }
  };
  alignas(64) Tile a;
  alignas(64) Tile b;
  for (Index i = 0; i < side; ++i)
    std::memcpy(&a[i * side], from + i * from_step, side * sizeof(T));
  interleave(a, b);
  interleave(b, a);
  interleave(a, b);
  interleave(b, a);
  for (Index i = 0; i < side; ++i) std::memcpy(to + i * to_step, &a[i * side], side * sizeof(T));
}

/// to[j · to_step + i] = from[i · from_step + j], for each row i and column j.
template <class T>
void transpose(const T* from, Index from_step, T* to, Index to_step, Index rows, Index columns) {
  constexpr Index side = transposed_tile;
  for (Index left = 0; left < columns; left += side) {
    const Index right = std::min(left + side, columns);
    Index top = 0;
    for (; right - left == side && top + side <= rows; top += side)
      transpose_tile(from + top * from_step + left, from_step, to + left * to_step + top, to_step);
    for (Index j = left; j < right; ++j) {
      for (Index i = top; i < rows; ++i) to[j * to_step + i] = from[i * from_step + j];
    }
  }
}

}  // namespace weft::cpu
