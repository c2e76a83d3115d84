#include "tensor/cpu/strided_loop.h"

#include "tensor/kernels/loops.h"

namespace weft::cpu {

void for_each_row(std::initializer_list<const Array*> operands, Index cost,
                  const std::function<void(const Row&)>& body) {
  const Loops loops(operands);
  std::array<std::byte*, 3> bases{};
  Loops::Steps widths{};
  for (std::size_t i = 0; const Array* operand : operands) {
    bases[i] = operand->data();
    widths[i++] = size_of(operand->dtype());
  }

  parallel_ranges((*operands.begin())->size(), cost, [&](Index begin, Index end) {
    std::array<Index, 8> position{};
    Loops::Steps offsets{};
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
