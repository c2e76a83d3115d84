// Cumulative sums and sorting, along the middle of [outer, size, inner].
#include <vector>

#include "tensor/cpu/blocks.h"
#include "tensor/cpu/cpu_backend.h"
#include "tensor/kernels/dispatch.h"

namespace weft::cpu {
namespace {

/// Leaves the first `count` elements of a stable sort of x[i · step], with their indices, at the
/// front of `best`. Once it has some, it skips all elements that do not beat the last of them.
template <class T>
void select_top(const T* x, Index step, Index size, formulas::Order order, Index count,
                std::vector<std::pair<T, Index>>& best) {
  const auto precedes = [=](const auto& a, const auto& b) {
    return order(a.first, b.first) || (!order(b.first, a.first) && a.second < b.second);
  };
  best.clear();
  for (Index i = 0; i < count; ++i) best.emplace_back(x[i * step], i);
  std::make_heap(best.begin(), best.end(), precedes);
  constexpr Index run = 16;
  for (Index begin = count; begin < size; begin += run) {
    if (step == 1 && begin + run <= size) {
      const T last = best.front().first;
      int beaten = 0;
#pragma omp simd reduction(+ : beaten)
      for (Index i = begin; i < begin + run; ++i)
        beaten += int{order.descending ? x[i] <= last : x[i] >= last};
      if (beaten == run) continue;
    }
    for (Index i = begin; i < std::min(begin + run, size); ++i) {
      if (!order(x[i * step], best.front().first)) continue;
      std::pop_heap(best.begin(), best.end(), precedes);
      best.back() = {x[i * step], i};
      std::push_heap(best.begin(), best.end(), precedes);
    }
  }
  std::sort_heap(best.begin(), best.end(), precedes);
}

}  // namespace

void CpuBackend::running_sum(const Array& x, bool backwards, const Array& out) {
  const Index size = x.shape()[1];
  const Index inner = x.shape()[2];
  const Index step = backwards ? -inner : inner;
  with_number_type(x.dtype(), [&]<class T>(T) {
    parallel_columns(x.shape()[0], inner, size, [&, size](Index block, Index left, Index right) {
      const Index start = (block * size + (backwards ? size - 1 : 0)) * inner + left;
      const T* from = x.data<T>() + start;
      T* to = out.data<T>() + start;
      if (inner == 1) {
        formulas::Wide<T> total = 0;
        for (Index i = 0; i < size; ++i) to[i * step] = static_cast<T>(total += from[i * step]);
        return;
      }
      std::vector<formulas::Wide<T>> totals(right - left);
      for (Index row = 0; row < size; ++row) {
        for (Index i = 0; i < right - left; ++i)
          to[row * step + i] = static_cast<T>(totals[i] += from[row * step + i]);
      }
    });
  });
}

void CpuBackend::top_indices(const Array& x, formulas::Order order, const Array& out) {
  const Index size = x.shape()[1];
  const Index count = out.shape()[1];
  const Index inner = x.shape()[2];
  if (count > size / 3) return Backend::top_indices(x, order, out);  // a heap is slower then
  with_number_type(x.dtype(), [&]<class T>(T) {
    parallel_ranges(x.size() / size, size + 64 * count, [&](Index begin, Index end) {
      std::vector<std::pair<T, Index>> best;
      for (Index number = begin; number < end; ++number) {
        const Index block = number / inner;
        const Index column = number % inner;
        select_top(x.data<T>() + block * size * inner + column, inner, size, order, count, best);
        Index* to = out.data<Index>() + block * count * inner + column;
        for (Index i = 0; i < count; ++i) to[i * inner] = best[i].second;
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
