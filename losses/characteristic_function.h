// The op behind SIGReg, fused and plain.
#pragma once

#include <weft/autograd/tensor.h>

#include "tensor/kernels/characteristic_function.h"

namespace weft::losses {

/// For `x` [outer, n, inner], Σ cos(t·x) along the middle for each frequency t, and then Σ
/// sin(t·x): [outer, 2 · frequencies, inner].
WEFT_API Tensor characteristic_sums(const Operand& x, formulas::Frequencies frequencies);

/// Its twin, which holds every product t·x.
WEFT_API Tensor plain_characteristic_sums(const Tensor& x, formulas::Frequencies frequencies);

}  // namespace weft::losses
