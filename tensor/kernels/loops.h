#pragma once

#include <array>
#include <initializer_list>

#include "tensor/array.h"
#include "tensor/kernels/portable.h"

namespace weft {

/// Nested loops over up to three arrays of one shape, in the memory order of the first and with
/// the innermost loop first. Dimensions that are adjacent in every operand are merged.
struct Loops {
  using Steps = std::array<Index, 3>;

  explicit Loops(std::initializer_list<const Array*> operands) {
    const Array& first = **operands.begin();
    const Dims order = first.memory_order();
    for (int index = order.size() - 1; index >= 0; --index) {
      const Index size = first.shape()[order[index]];
      if (size == 1) continue;
      Steps steps{};
      bool continues = depth > 0;
      for (std::size_t i = 0; const Array* operand : operands) {
        steps[i] = operand->strides()[order[index]];
        continues = continues && steps[i] == strides[depth - 1][i] * sizes[depth - 1];
        ++i;
      }
      if (continues) {
        sizes[depth - 1] *= size;
      } else {
        sizes[depth] = size;
        strides[depth++] = steps;
      }
    }
  }

  int depth = 0;
  std::array<Index, 8> sizes{1};
  std::array<Steps, 8> strides{{{1, 1, 1}}};
};

}  // namespace weft
