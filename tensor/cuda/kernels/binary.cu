#include "tensor/cuda/kernels/map.cuh"

namespace weft::cuda {

void CudaBackend::map(const formulas::Binary& formula, const Array& a, const Array& b,
                      const Array& out) {
  with_any_formula(formula, (a.is_number() ? b : a).dtype(),
                   [&]<class Formula, class T>(const Formula& apply, T) {
                     map_as<formulas::ResultOf<Formula, T>, T>(gpu_, apply, a, b, out);
                   });
}

}  // namespace weft::cuda
