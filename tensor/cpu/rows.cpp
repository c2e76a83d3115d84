#include "tensor/cpu/rows.h"

namespace weft::cpu {
namespace {

using Steps = std::array<Index, 3>;

/// Nested loops, the innermost first. Dimensions that are neighbours in every operand are one loop.
struct Loops {
  explicit Loops(std::initializer_list<const Array*> operands) {
    const Array& first = **operands.begin();
    const Dims order = first.memory_order();
    for (int place = order.size() - 1; place >= 0; --place) {
      const Index size = first.shape()[order[place]];
      if (size == 1) continue;
      Steps steps{};
      bool continues = depth > 0;
      for (std::size_t i = 0; const Array* operand : operands) {
        steps[i] = operand->strides()[order[place]];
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

}  // namespace

void for_each_row(std::initializer_list<const Array*> operands, Index cost,
                  const std::function<void(const Row&)>& body) {
  const Loops loops(operands);
  std::array<std::byte*, 3> bases{};
  Steps widths{};
  for (std::size_t i = 0; const Array* operand : operands) {
    bases[i] = operand->data();
    widths[i++] = size_of(operand->dtype());
  }

  parallel_ranges((*operands.begin())->size(), cost, [&](Index begin, Index end) {
    std::array<Index, 8> position{};
    Steps offsets{};
    const auto move = [&](int loop, Index distance) {
      position[loop] += distance;
      for (std::size_t i = 0; i < 3; ++i) offsets[i] += distance * loops.strides[loop][i];
    };
    for (Index loop = 0, rest = begin; rest > 0; rest /= loops.sizes[loop++]) {
      move(static_cast<int>(loop), rest % loops.sizes[loop]);
    }
    while (begin < end) {
      Row row{std::min(loops.sizes[0] - position[0], end - begin), {}, loops.strides[0]};
      for (std::size_t i = 0; i < 3; ++i) row.starts[i] = bases[i] + offsets[i] * widths[i];
      body(row);
      begin += row.size;
      move(0, -position[0]);
      for (int loop = 1; loop < loops.depth; ++loop) {
        move(loop, 1);
        if (position[loop] < loops.sizes[loop]) break;
        move(loop, -position[loop]);
      }
    }
  });
}

}  // namespace weft::cpu
