// The ops behind layers: normalisation within a sample, and dropout. They follow PyTorch's. A
// weight or a bias may be undefined.
#pragma once

#include <weft/autograd/tensor.h>

namespace weft {

/// (x - mean) / √(variance + eps) · weight + bias, over the last dimension, or over as many as the
/// weight has.
WEFT_API Tensor layer_norm(const Operand& x, const Tensor& weight = {}, const Tensor& bias = {},
                           double eps = 1e-5);
/// x / √(mean(x²) + eps) · weight, over the same dimensions as `layer_norm`.
WEFT_API Tensor rms_norm(const Operand& x, const Tensor& weight = {}, double eps = 1e-6);
/// Standardises each group of a sample's channels, for `x` [batch, channels, ...]. The weight and
/// the bias are [channels].
WEFT_API Tensor group_norm(const Operand& x, std::int64_t groups, const Tensor& weight = {},
                           const Tensor& bias = {}, double eps = 1e-5);

/// Zeroes each element with that probability, and scales the others up to keep the mean. Outside a
/// `SampleScope` it draws as `rand` does. So across ranks it needs one, or a global tensor.
WEFT_API Tensor dropout(const Operand& x, double probability);
/// `dropout` of whole samples, along dimension 0.
WEFT_API Tensor stochastic_depth(const Operand& x, double probability);

}  // namespace weft
