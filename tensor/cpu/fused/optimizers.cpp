#include "tensor/cpu/cpu_backend.h"
#include "tensor/cpu/parallel.h"
#include "tensor/kernels/dispatch.h"

namespace weft::cpu {
namespace {

/// Applies `formula` to each element of the arrays. It is taken by value, so that the compiler
/// knows that no write changes its settings.
template <class T, class... State>
void update_range(const auto formula, T clip_factor, Index begin, Index end, T* weight,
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
      formula(weight[i], clip_factor * gradient[i], state[i]...);
  }
}

}  // namespace

void CpuBackend::update(const ParameterUpdate& step) {
  const double lr = *step.scalars.lr.data<double>();
  if (!formulas::is_valid_lr(lr)) return;
  with_floating_type(step.weight.dtype(), [&]<class T>(T) {
    step.visit([&](const auto& formula, const auto&... state) {
      const auto apply = formula.template at<T>(lr, *step.scalars.steps.data<double>());
      parallel_ranges(step.weight.size(), 2, [&](Index begin, Index end) {
        update_range(apply, *step.scalars.clip_factor.data<T>(), begin, end, step.weight.data<T>(),
                     step.gradient.data<T>(), state.template data<T>()...);
      });
    });
  });
}

void CpuBackend::count_step(const Array& lr, const Array& steps) {
  if (!formulas::is_valid_lr(*lr.data<double>())) return;
  for (Index i = 0; i < steps.size(); ++i) ++steps.data<double>()[i];
}

void CpuBackend::schedule(const formulas::WarmupCosine& formula, const Array& x, const Array& out) {
  std::transform(x.data<double>(), x.data<double>() + x.size(), out.data<double>(), formula);
}

}  // namespace weft::cpu
