// Reverse-mode differentiation: from a loss or any other output to its gradients.
#pragma once

#include <weft/autograd/gradients.h>

namespace weft {

/// What `backward` keeps, and whether it reduces across ranks.
struct BackwardOptions {
  /// Keeps the tape and what it saved, for another loss that shares a part of it.
  bool keep_tape = false;
  /// False leaves the gradients of replicated variables local, for `reduce` to finish later.
  bool reduce = true;
};

/// The gradient of a loss of one element, for every variable that it depends on.
///
/// Across ranks there is one loss too, and every rank must call this. So the loss is the same on
/// all ranks, or else a plain `mean` of their own rows, a sum of such, or a multiple. Any other is
/// an error.
///
/// Calling it again, whatever the options, returns the same gradients and computes nothing, until
/// one of the variables is written; after that it is an error.
WEFT_API Gradients backward(const Operand& loss, BackwardOptions options = {});

/// What `vjp` differentiates for, and whether its result can be differentiated again.
struct VjpOptions {
  /// Tracked tensors, variables or not, to differentiate for. If empty, every variable reached.
  std::vector<Tensor> with_respect_to = {};
  /// Records the pass, so that its gradients can be differentiated in turn. Implies `keep_tape`.
  bool differentiable = false;
  /// As for `backward`.
  bool keep_tape = false;
  /// As for `backward`.
  bool reduce = true;
};

/// The vector-Jacobian product: the gradient of sum(output · seed), with `seed` held fixed.
/// Unlike `backward`, it remembers nothing. An output that all ranks share counts once. A rank's
/// own rows may be differentiated for its own inputs, but not for a replicated or sharded variable.
/// A replicated model's `mean` counts as a loss, unless `reduce` is false.
WEFT_API Gradients vjp(const Operand& output, const Tensor& seed, const VjpOptions& options = {});

}  // namespace weft
