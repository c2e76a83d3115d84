#include "autograd/engine/autocast.h"

#include <algorithm>

namespace weft {
namespace {

/// A number has no say in an op's dtype, and needs no conversion.
bool has_dtype(const Tensor& x, DType dtype) {
  return x.defined() && x.dtype() == dtype && !TensorImpl::of(x).value.is_number();
}

}  // namespace

std::vector<Tensor> autocast(Autocast policy, Inputs inputs, Source where) {
  std::vector<Tensor> cast(inputs.begin(), inputs.end());
  const auto is_f32 = [](const Tensor& x) { return has_dtype(x, DType::f32); };
  if (!context().autocasts || policy == Autocast::none ||
      (policy == Autocast::promote && std::ranges::none_of(inputs, is_f32)))
    return cast;
  const bool narrows = policy == Autocast::bf16;
  for (Tensor& x : cast) {
    if (has_dtype(x, narrows ? DType::f32 : DType::bf16))
      x = x.to(narrows ? DType::bf16 : DType::f32, where);
  }
  return cast;
}

Operand widened(const Operand& x) {
  return has_dtype(x, DType::bf16) ? Operand(x.to(DType::f32, x.where()), x.where()) : x;
}

Tensor narrowed_like(const Operand& x, const Tensor& result) {
  return x.dtype() != DType::bf16 || context().autocasts ? result
                                                         : result.to(DType::bf16, x.where());
}

}  // namespace weft
