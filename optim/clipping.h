// Gradient norms and clipping. They see only reduced gradients, so they are collectives if one is
// still local.
#pragma once

#include <weft/autograd/gradients.h>

namespace weft::optim {

/// The L2 norm of all the gradients together, as an f64 scalar on their device. Their variables
/// must all be replicated, or none.
WEFT_API Tensor global_norm(const Gradients& gradients, Source where = Source::current());

/// The gradients times limit / max(norm, limit), so that their norm is at most `limit`.
WEFT_API Gradients clip_by_norm(const Gradients& gradients, double limit,
                                Source where = Source::current());

/// Clips each group of parameters on its own, as a call of PyTorch's `clip_grad_norm_` for each
/// does: by the factor min(limit / (norm + 1e-6), 1). Other gradients stay as they are.
WEFT_API Gradients clip_groups_by_norm(const Gradients& gradients,
                                       const std::vector<std::vector<Tensor>>& groups, double limit,
                                       Source where = Source::current());

/// Each element, clamped to ±limit. If bf16 went into the gradients, one that is infinite becomes
/// NaN, so that the step is still skipped.
WEFT_API Gradients clip_by_value(const Gradients& gradients, double limit,
                                 Source where = Source::current());

}  // namespace weft::optim
