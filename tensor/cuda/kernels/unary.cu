#include "tensor/cuda/kernels/map.cuh"
#include "tensor/kernels/unary.h"

namespace weft::cuda {
namespace {

/// The compiler drops the loads of the second argument.
template <class Formula>
struct OfFirst {
  Formula formula;

  template <class T>
  __device__ auto operator()(T x, T /*unused*/) const {
    return formula(x);
  }
};

template <class Formula>
struct RuleOf {
  Formula formula;

  template <class T>
  __device__ T operator()(T gradient, T saved) const {
    return formulas::backward_from(formula, gradient, saved);
  }
};

}  // namespace

void CudaBackend::map(const formulas::Unary& formula, const Array& x, const Array& out) {
  with_any_formula(formula, x.dtype(), [&]<class Formula, class T>(const Formula& apply, T) {
    map_as<T, T>(gpu_, OfFirst<Formula>{apply}, x, x, out);
  });
}

void CudaBackend::map_backward(const formulas::Unary& formula, const Array& gradient,
                               const Array& saved, const Array& out) {
  with_any_formula(formula, out.dtype(), [&]<class Formula, class T>(const Formula& apply, T) {
    if constexpr (std::is_base_of_v<formulas::FusedRule, Formula> && !std::is_integral_v<T>)
      map_as<T, T>(gpu_, RuleOf<Formula>{apply}, gradient, saved, out);
  });
}

}  // namespace weft::cuda
