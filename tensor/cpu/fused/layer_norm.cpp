// Layer norm on [rows, size]. A row is read several times, but only once from memory.
#include <array>

#include "tensor/cpu/cpu_backend.h"
#include "tensor/cpu/parallel.h"
#include "tensor/kernels/dispatch.h"

namespace weft::cpu {
namespace {

double mean_of(Index size, const auto& term) {
  constexpr Index width = 16;  // several vectors, so that no sum waits for the last
  std::array<double, width> lanes{};
  Index i = 0;
  for (; i + width <= size; i += width) {
#pragma omp simd
    for (Index j = 0; j < width; ++j) lanes[j] += term(i + j);
  }
  double total = 0;
  for (; i < size; ++i) total += term(i);
  for (const double lane : lanes) total += lane;
  return total / static_cast<double>(size);
}

/// Calls `body(a row's offset, its size, its normalizer)`.
template <class T>
void for_each_normalizer(const formulas::RowNorm& norm, const Array& input, const auto& body) {
  const Index size = input.shape()[1];
  parallel_ranges(input.shape()[0], 3 * size, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      const T* x = input.data<T>() + row * size;
      const double mean = norm.centres ? mean_of(size, [=](Index i) { return x[i]; }) : 0;
      const double variance = mean_of(size, [=](Index i) { return (x[i] - mean) * (x[i] - mean); });
      body(row * size, size, norm.normalizer<T>(mean, variance));
    }
  });
}

}  // namespace

void CpuBackend::layer_norm(const formulas::RowNorm& norm, const Array& x, const Array& out) {
  with_floating_type(x.dtype(), [&]<class T>(T) {
    for_each_normalizer<T>(norm, x,
                           [&](Index offset, Index size, const formulas::Normalizer<T> at) {
                             const T* from = x.data<T>() + offset;
                             T* to = out.data<T>() + offset;
#pragma omp simd
                             for (Index i = 0; i < size; ++i) to[i] = at(from[i]);
                           });
  });
}

void CpuBackend::layer_norm_backward(const formulas::RowNorm& norm, const Array& x,
                                     const Array& gradient, const Array& out) {
  with_floating_type(x.dtype(), [&]<class T>(T) {
    for_each_normalizer<T>(
        norm, x, [&](Index offset, Index size, const formulas::Normalizer<T> at) {
          const T* input = x.data<T>() + offset;
          const T* g = gradient.data<T>() + offset;
          T* to = out.data<T>() + offset;
          const auto plain = T(norm.centres ? mean_of(size, [=](Index i) { return g[i]; }) : 0);
          const auto weighted = T(mean_of(size, [=](Index i) { return g[i] * at(input[i]); }));
          for (Index i = 0; i < size; ++i)
            to[i] = at.input_gradient(input[i], g[i], plain, weighted);
        });
  });
}

}  // namespace weft::cpu
