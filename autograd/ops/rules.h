// What the files of ops share. In each of them a forward stands beside its rule, and the line above
// gives the rule as mathematics: y is the output and g the gradient there, and the inputs are x, or
// a, b and c. The build collects the lines that start with "Rule of", for inspect/ to show.
#pragma once

#include <weft/autograd/ops.h>

#include "autograd/engine/autocast.h"
#include "autograd/engine/tape.h"
#include "tensor/compute.h"
#include "tensor/fail.h"

namespace weft {

/// The number as a scalar that can meet `x` in `op`.
WEFT_API Operand number(const char* op, detail::Number given, const Operand& x);

/// The array of `x`, and for bool as u8, which the kernels can compare.
Array as_numbers(const Tensor& x);

/// Throws unless `x` is bool.
void check_mask(const char* op, const Tensor& x);

/// The adjoint of broadcasting: sums `x` down to `shape`. If it has that shape, it is `x` itself.
Tensor sum_to(const Tensor& x, const Shape& shape);

/// relu(a + b), in one pass.
WEFT_API Tensor add_relu(const Operand& a, const Operand& b);

/// `gather`, with `op` as the name in its errors.
Tensor gather_as(const char* op, const Operand& x, std::int64_t dim, const Tensor& indices);

}  // namespace weft
