// Losses that compare two tensors of one shape [batch, ...]. Each is a mean over the global batch.
// On a rank's own rows without the group, the value is that rank's, though backward still weighs
// the ranks exactly. They compute in f32 what they are given in bf16.
#pragma once

#include <weft/dist/group.h>

namespace weft::losses {

// Means over all the elements.

/// The mean squared difference, over all elements of the global batch.
WEFT_API Tensor mse(const Operand& prediction, const Tensor& target, const dist::Group& group = {});
/// The mean absolute difference, over all elements of the global batch.
WEFT_API Tensor l1(const Operand& prediction, const Tensor& target, const dist::Group& group = {});

struct HuberOptions {
  double delta = 1;
};
/// d²/2 for a difference d within ±delta, and from there on a straight line.
WEFT_API Tensor huber(const Operand& prediction, const Tensor& target,
                      const dist::Group& group = {}, HuberOptions options = {});

struct BinaryCrossEntropyOptions {
  /// A factor on the terms of the positives. It broadcasts to the targets.
  Tensor positive_weight = {};
};
/// -t · log σ(x) - (1 - t) · log(1 - σ(x)), for targets t from 0 to 1, without overflow.
WEFT_API Tensor binary_cross_entropy_with_logits(const Operand& logits, const Tensor& targets,
                                                 const dist::Group& group = {},
                                                 const BinaryCrossEntropyOptions& options = {});

// Means over the vectors along the last dimension.

/// Σ p · (log p - log q), for the logarithms of q and the probabilities p. Where p is 0, so is the
/// term.
WEFT_API Tensor kl_divergence(const Operand& log_q, const Tensor& p, const dist::Group& group = {});

/// 1 - the cosine of the angle between the two. A length below 1e-8 counts as that.
WEFT_API Tensor cosine(const Operand& a, const Tensor& b, const dist::Group& group = {});

}  // namespace weft::losses
