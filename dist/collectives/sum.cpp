#include "dist/collectives/sum.h"

#include <algorithm>
#include <array>

#include "tensor/kernels/dispatch.h"

namespace weft::dist {

void sum_in_order(DType dtype, std::int64_t count, const std::vector<const void*>& terms,
                  const std::vector<void*>& outs) {
  const auto add = [&]<class T>(T) {
    // Signed integers add as unsigned ones, which wrap.
    using Number = std::conditional_t<std::is_same_v<T, std::int64_t>, std::uint64_t, T>;
    using Sum = Computed<Number>;
    // Short blocks keep all the arrays' prefetches running at once.
    std::array<Sum, 128> block;
    for (std::int64_t begin = 0; begin < count; begin += std::ssize(block)) {
      const std::int64_t size = std::min(std::ssize(block), count - begin);
      const auto term = [&](std::size_t rank, std::int64_t i) -> Sum {
        return static_cast<const Number*>(terms[rank])[begin + i];
      };
      for (std::int64_t i = 0; i < size; ++i) block[i] = term(0, i) + term(1, i);
      for (std::size_t rank = 2; rank < terms.size(); ++rank) {
        for (std::int64_t i = 0; i < size; ++i) block[i] += term(rank, i);
      }
      for (void* out : outs) std::copy_n(block.data(), size, static_cast<Number*>(out) + begin);
    }
  };
  dtype == DType::bf16 ? add(BFloat16{}) : with_number_type(dtype, add);
}

}  // namespace weft::dist
