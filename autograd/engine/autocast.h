// How an op takes its inputs under `MixedPrecision`. Outside one, these change nothing.
#pragma once

#include <weft/autograd/scopes.h>
#include <weft/autograd/tensor.h>

namespace weft {

/// f32 as bf16. `x` may be undefined.
Operand autocast_bf16(const Operand& x);
bool must_lower(std::initializer_list<const Tensor*> all);
/// bf16 as f32.
Operand autocast_f32(const Operand& x);
/// Whether one is bf16 and the other f32, so that an op must raise them.
bool must_raise(const Tensor& a, const Tensor& b);
/// The same for a list.
std::vector<Tensor> autocast_f32(std::vector<Tensor> all, Source where);
bool must_raise(const std::vector<Tensor>& all);

/// bf16 as f32, in a scope or not.
WEFT_API Operand widened(const Operand& x);

}  // namespace weft
