// Cumulative sums and sorting, along the middle of [outer, size, inner].
#include <vector>

#include "tensor/cpu/cpu_backend.h"
#include "tensor/cpu/parallel.h"
#include "tensor/kernels/dispatch.h"

namespace weft::cpu {

void CpuBackend::running_sum(const Array& x, bool backwards, const Array& out) {
  const Index size = x.shape()[1];
  const Index inner = x.shape()[2];
  with_number_type(x.dtype(), [&]<class T>(T) {
    parallel_ranges(x.shape()[0], size * inner, [&](Index begin, Index end) {
      std::vector<formulas::Wide<T>> totals;
      for (Index block = begin; block < end; ++block) {
        totals.assign(inner, 0);
        for (Index step = 0; step < size; ++step) {
          const Index row = (block * size + (backwards ? size - 1 - step : step)) * inner;
          for (Index i = 0; i < inner; ++i)
            out.data<T>()[row + i] = static_cast<T>(totals[i] += x.data<T>()[row + i]);
        }
      }
    });
  });
}

void CpuBackend::argsort(const Array& x, formulas::Order order, const Array& out) {
  const Index size = x.shape()[1];
  const Index inner = x.shape()[2];
  with_number_type(x.dtype(), [&]<class T>(T) {
    parallel_ranges(x.size() / size, 32 * size, [&](Index begin, Index end) {
      std::vector<std::pair<T, Index>> column(size);
      for (Index number = begin; number < end; ++number) {
        const Index start = number / inner * size * inner + number % inner;
        for (Index i = 0; i < size; ++i) column[i] = {x.data<T>()[start + i * inner], i};
        std::stable_sort(column.begin(), column.end(),
                         [&](const auto& a, const auto& b) { return order(a.first, b.first); });
        for (Index i = 0; i < size; ++i) out.data<Index>()[start + i * inner] = column[i].second;
      }
    });
  });
}

}  // namespace weft::cpu
