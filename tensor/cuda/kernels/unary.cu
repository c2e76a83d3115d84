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

}  // namespace

void CudaBackend::map(const formulas::Unary& formula, const Array& x, const Array& out) {
  with_any_formula(formula, x.dtype(), [&]<class Formula, class T>(const Formula& apply, T) {
    map_as<T, T>(gpu_, OfFirst<Formula>{apply}, x, x, out);
  });
}

}  // namespace weft::cuda
