#include "tensor/cpu/cpu_backend.h"
#include "tensor/cpu/parallel.h"
#include "tensor/kernels/dispatch.h"

namespace weft::cpu {
namespace {

/// Applies `formula` to each element of the arrays. It is taken by value, so that the compiler
/// knows that no write changes its settings.
template <class T, class... State>
void update_range(const auto formula, T factor, Index begin, Index end, T* weight,
                  const T* gradient, State*... state) {
  constexpr Index line = 64;
  for (; begin < end; begin += line) {
    for (Index ahead = begin + 512; ahead < begin + 512 + line; ahead += 64 / sizeof(T)) {
      __builtin_prefetch(weight + ahead);
      __builtin_prefetch(gradient + ahead);
      (__builtin_prefetch(state + ahead), ...);
    }
#pragma omp simd
    for (Index i = begin; i < std::min(begin + line, end); ++i)
      formula(weight[i], factor * gradient[i], state[i]...);
  }
}

void update_all(const auto& formula, const StepScalars& step, const Array& weight,
                const auto&... others) {
  const double rate = *step.rate.data<double>();
  if (!formulas::is_rate(rate)) return;
  with_floating_type(weight.dtype(), [&]<class T>(T) {
    const auto apply = formula.template at<T>(rate, *step.steps.data<double>());
    parallel_ranges(weight.size(), 2, [&](Index begin, Index end) {
      update_range(apply, *step.factor.data<T>(), begin, end, weight.data<T>(),
                   others.template data<T>()...);
    });
  });
}

}  // namespace

void CpuBackend::update(const formulas::SgdUpdate& formula, const StepScalars& step,
                        const Array& weight, const Array& gradient, const Array& velocity) {
  if (velocity.defined()) return update_all(formula, step, weight, gradient, velocity);
  update_all(formula, step, weight, gradient);
}

void CpuBackend::update(const formulas::AdamWUpdate& formula, const StepScalars& step,
                        const Array& weight, const Array& gradient, const Array& mean,
                        const Array& mean_square) {
  update_all(formula, step, weight, gradient, mean, mean_square);
}

}  // namespace weft::cpu
