// Autocast: the conversions that `MixedPrecision` puts before an op.
#pragma once

#include "autograd/engine/primitive.h"

namespace weft {

/// The inputs as the policy wants them, or as they are outside `MixedPrecision`. `apply` calls this
/// for a primitive; a composed op does if its parts would not make the same choice.
std::vector<Tensor> autocast(Autocast policy, Inputs inputs, Source where);

/// bf16 as f32, under `MixedPrecision` or not. `x` may be undefined.
WEFT_API Operand widened(const Operand& x);
/// The `result` of computing in f32 on `x`. It is bf16 if `x` is, except under `MixedPrecision`.
Tensor narrowed_like(const Operand& x, const Tensor& result);

}  // namespace weft
