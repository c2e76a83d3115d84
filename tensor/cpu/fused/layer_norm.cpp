// Layer norm on [rows, size]. A row is read several times, but only once from memory.
#include <array>

#include "tensor/compute.h"
#include "tensor/cpu/cpu_backend.h"
#include "tensor/cpu/parallel.h"
#include "tensor/kernels/dispatch.h"

namespace weft::cpu {
namespace {

/// The rows that share the sums for the weight and the bias. It is fixed, so that no thread count
/// changes the result.
constexpr Index chunk_rows = 64;

/// A lane adds up a few terms in their own dtype, which is accurate for so few, and the rest in
/// f64.
template <class T>
double mean_of(Index size, const auto& term) {
  constexpr Index width = 2 * vector_bytes / sizeof(T);
  constexpr Index run = 8 * width;
  const Index whole = size / width * width;
  std::array<double, width> totals{};
  for (Index begin = 0; begin < whole; begin += run) {
    std::array<T, width> lanes{};
    for (Index i = begin; i < std::min(begin + run, whole); i += width) {
#pragma omp simd
      for (Index j = 0; j < width; ++j) lanes[j] += term(i + j);
    }
#pragma omp simd
    for (Index j = 0; j < width; ++j) totals[j] += lanes[j];
  }
  double total = 0;
#pragma omp simd reduction(+ : total)
  for (Index j = 0; j < width; ++j) total += totals[j];
  for (Index i = whole; i < size; ++i) total += term(i);
  return total / static_cast<double>(size);
}

/// The second pass corrects the rounding of the first one's mean, which matters far from zero.
template <class T>
formulas::Normalizer<T> normalizer_of(const formulas::RowNorm& norm, const auto* x, Index size) {
  const auto centre = T(norm.centres ? mean_of<T>(size, [=](Index i) { return T(x[i]); }) : 0);
  const double rest = norm.centres ? mean_of<T>(size, [=](Index i) { return x[i] - centre; }) : 0;
  double squares = mean_of<T>(size, [=](Index i) { return (x[i] - centre) * (x[i] - centre); });
  if (!std::isnormal(T(squares)) || squares < 1e-30)  // the squares may be out of f32's range
    squares = mean_of<double>(size, [=](Index i) { return std::pow(double{x[i]} - centre, 2); });
  return norm.normalizer<T>(centre + rest, formulas::positive_part(squares - rest * rest));
}

/// Calls `body(the computed type's zero, that of x, that of y)`.
void with_types(const Array& x, const Array& y, const auto& body) {
  if (x.dtype() == DType::f64) return body(0.0, 0.0, 0.0);
  const auto with_stored = [](const Array& array, const auto& then) {
    array.dtype() == DType::bf16 ? then(BFloat16(0)) : then(0.0F);
  };
  with_stored(x, [&](auto in) { with_stored(y, [&](auto out) { body(0.0F, in, out); }); });
}

Array or_filled(const Array& parameter, double value, const Array& x) {
  return parameter.defined() ? parameter
                             : Array::full({x.shape()[1]}, value, computed(x.dtype()), x.device());
}

}  // namespace

void CpuBackend::layer_norm(const LayerNormalization& norm, const Array& x, const Array& out) {
  const Index size = x.shape()[1];
  const Array weights = or_filled(norm.weight, 1, x);
  const Array biases = or_filled(norm.bias, 0, x);
  with_types(x, out, [&]<class T, class In, class Out>(T, In, Out) {
    parallel_ranges(x.shape()[0], 3 * size, [&](Index begin, Index end) {
      const T* weight = weights.data<T>();
      const T* bias = biases.data<T>();
      for (Index row = begin; row < end; ++row) {
        const In* from = x.data<In>() + row * size;
        Out* to = out.data<Out>() + row * size;
        const auto at = normalizer_of<T>(norm.norm, from, size);
#pragma omp simd
        for (Index i = 0; i < size; ++i) to[i] = at(from[i]) * weight[i] + bias[i];
      }
    });
  });
}

void CpuBackend::layer_norm_backward(const LayerNormalization& norm, const Array& x,
                                     const Array& gradient, const Array& out, const Array& sums) {
  const Index rows = x.shape()[0];
  const Index size = x.shape()[1];
  const Index chunk = sums.defined() ? chunk_rows : 1;
  const Index chunks = divide_up(rows, chunk);
  const Array weights = or_filled(norm.weight, 1, x);
  const Array partials =
      sums.defined() ? Array::full({1, chunks, 2 * size}, 0, sums.dtype(), x.device()) : Array();
  with_types(x, gradient, [&]<class T, class In, class Out>(T, In, Out) {
    parallel_ranges(chunks, 4 * chunk * size, [&](Index begin, Index end) {
      const T* weight = weights.data<T>();
      for (Index row = begin * chunk; row < std::min(end * chunk, rows); ++row) {
        const In* input = x.data<In>() + row * size;
        const Out* g = gradient.data<Out>() + row * size;
        In* to = out.data<In>() + row * size;
        const auto at = normalizer_of<T>(norm.norm, input, size);
        const auto scaled = [=](Index i) { return g[i] * weight[i]; };
        const auto plain = T(norm.norm.centres ? mean_of<T>(size, scaled) : 0);
        const auto weighted =
            T(mean_of<T>(size, [=](Index i) { return scaled(i) * at(input[i]); }));
#pragma omp simd
        for (Index i = 0; i < size; ++i)
          to[i] = at.input_gradient(input[i], scaled(i), plain, weighted);
        if (!sums.defined()) continue;
        T* own = partials.data<T>() + row / chunk * 2 * size;
#pragma omp simd
        for (Index i = 0; i < size; ++i) {
          own[i] += g[i];
          own[size + i] += g[i] * at(input[i]);
        }
      }
    });
  });
  if (sums.defined()) reduce(formulas::Sum{}, partials, sums.reshape({1, 2 * size}));
}

}  // namespace weft::cpu
