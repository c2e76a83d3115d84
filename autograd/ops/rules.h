// What the files of ops share. Each has some primitives (see engine/primitive.h), and the public
// functions that check their arguments and apply them.
//
// The line above a primitive gives its rule as mathematics: y is the output and g the gradient
// there, and the inputs are x, or a, b and c. The build collects the lines that start with "Rule
// of", for inspect/ to show.
#pragma once

#include <weft/autograd/ops.h>

#include "autograd/distributed/global.h"
#include "autograd/engine/autocast.h"
#include "autograd/engine/primitive.h"
#include "tensor/compute.h"

namespace weft {

/// The number as a scalar that can meet `x` in `op`.
Operand number(const char* op, detail::Number given, const Operand& x);

/// bool as u8, which the kernels can compare. Any other array is left as it is.
Array as_numbers(const Array& x);

/// Throws unless `x` is bool.
void check_mask(const char* op, const Tensor& x);

/// The adjoint of broadcasting: sums `x` down to `shape`. If it has that shape, it is `x` itself.
Tensor sum_to(const Tensor& x, const Shape& shape);

/// `total` over the `count` of its terms, as a mean that backward can weigh against other ranks'.
/// Only a mean `over_batch`, along dimension 0, counts as one of a rank's own rows.
Tensor mean_from(const Operand& total, const Tensor& count, bool over_batch = true);
Tensor mean_from(const Operand& total, double count, bool over_batch = true);

/// relu(a + b), in one pass.
WEFT_API Tensor add_relu(const Operand& a, const Operand& b);

/// x²/2 within ±delta, and from there on a straight line.
Tensor huber_terms(const Operand& x, double delta);

/// `layer_norm`, whose result is rounded to bf16 where autocast would round it for a matmul.
Tensor layer_norm_for_matmul(const Operand& x, const Tensor& weight, const Tensor& bias,
                             double eps);

/// `attention` among the tokens of `qkv` [batch, tokens, 3, heads, width], which holds q, k and v.
/// The result is [batch, heads, tokens, width].
WEFT_API Tensor self_attention(const Operand& qkv, const AttentionOptions& options);

std::string to_string(ConvolutionOptions options);
/// The shape of `conv2d`'s result. Throws if the arguments do not fit.
Shape conv2d_shape(const Tensor& x, const Tensor& weight, ConvolutionOptions options);

/// `conv2d`, plus a `bias` for each filter unless that is undefined.
Tensor conv2d_with_bias(const Operand& x, const Tensor& weight, const Tensor& bias,
                        ConvolutionOptions options);

/// The same values, in the layout that the kernels of convolutions and batch norms read.
Operand with_channels_last(const Operand& x);

/// `gather`, with `op` as the name in its errors.
Tensor gather_as(const char* op, const Operand& x, std::int64_t dim, const Tensor& indices);

}  // namespace weft
