// Global tensors, like PyTorch's DTensor: each rank holds a part, and ops see the whole.
//
// The tape knows nothing of them. `apply` hands a primitive with a global input to its split rule,
// which runs ordinary ops and collectives on the parts, and those are what is recorded.
#pragma once

#include "autograd/distributed/split_layout.h"
#include "autograd/engine/primitive.h"

namespace weft {

/// What a global tensor has in place of a value. Its record is that of its part.
struct GlobalValue {
  SplitLayout layout;
  Tensor part;
  Array last_read = {};  ///< what `array_of` last returned
};

WEFT_API Tensor make_global(const Tensor& part, SplitLayout layout);
inline const SplitLayout& layout_of(const Tensor& x) { return TensorImpl::of(x).global->layout; }
inline const Tensor& part_of(const Tensor& x) { return TensorImpl::of(x).global->part; }
/// The largest global tensor among the inputs, or null. Throws if two have different groups.
const Tensor* leading_input(const char* op, Inputs inputs, Source where);

/// While this lives, the plain tensors that go into ops are the same on all the group's ranks. So
/// backward sums the ranks' gradients for what lies before them.
struct SharedScope : Scoped<ProcessGroup*> {
  [[nodiscard]] explicit SharedScope(const std::shared_ptr<ProcessGroup>& group)
      : Scoped(context().shared_by, group.get()) {}
};

// These belong in a `SharedScope`.

/// This rank's part of any tensor. A plain one is sliced, and a global one redistributed.
Tensor to_layout(const Operand& x, const SplitLayout& layout);
/// All of `x`, which the group's ranks share. For a global tensor, it is an implicit gather.
Tensor whole_of(const Operand& x, const std::shared_ptr<ProcessGroup>& group);
/// The sum of the ranks' terms.
Tensor sum_over(const char* op, const Operand& term, const std::shared_ptr<ProcessGroup>& group);

/// The ranges of a plain tensor along `dim`, joined in that order.
Tensor take(const Operand& x, int dim, const std::vector<IndexRange>& ranges);
/// `x`, or all of it if it is global.
Tensor gathered(const Operand& x);
/// `f(x)`, or for a global tensor `f` of its part, as a global tensor with the same layout.
WEFT_API Tensor on_part(const Operand& x, const std::function<Tensor(const Operand&)>& f);
/// `x`, split along dimension 0 if it is global.
Operand split_by_rows(const Operand& x);
/// `x`, marked on the tape as the place where the group's ranks start or cease to hold own rows.
Tensor as_own_rows(const char* op, const Operand& x, const std::shared_ptr<ProcessGroup>& group);

/// What a split rule sees. A rule returns the result, or an undefined tensor if it has none for
/// this split. A negative dimension counts from the end.
class Split {
 public:
  /// For each input, the dimension along which to split it, or none to take all of it.
  using Cuts = std::vector<std::optional<int>>;

  Split(const std::shared_ptr<const Primitive>& primitive, Source where, Inputs inputs,
        const Tensor& lead)
      : primitive_(primitive), where_(where), inputs_(inputs), lead_(lead) {}

  Operand input(std::size_t index) const { return {inputs_[index], where_}; }
  std::size_t input_count() const { return inputs_.size(); }
  Source where() const { return where_; }
  /// The global input whose layout the others are made to follow.
  const Tensor& lead() const { return lead_; }
  const SplitLayout& layout() const { return layout_of(lead_); }
  int dim() const { return layout().dim; }
  Split led_by(std::size_t index) const { return {primitive_, where_, inputs_, inputs_[index]}; }

  /// This rank's part of an input.
  Operand part(std::size_t index, std::optional<int> cut) const;
  /// The primitive, on this rank's parts of the inputs.
  Tensor local(const Cuts& cuts) const;
  /// A result that is split along `dim` as the leading input is along its own.
  Tensor global(const Tensor& part, int dim) const;
  /// A result that is the sum of the ranks' terms.
  Tensor summed(const Tensor& term) const;

  /// The rule of a primitive whose inputs broadcast, and that keeps the indices of the split
  /// dimension apart.
  Tensor elementwise() const;
  /// The same for one that combines the indices of `dim`, and of no other.
  Tensor outside(int dim) const { return dim == this->dim() ? Tensor() : elementwise(); }
  /// What stands in for a missing rule.
  Tensor by_gathering() const;

 private:
  const std::shared_ptr<const Primitive>& primitive_;
  Source where_;
  Inputs inputs_;
  const Tensor& lead_;
};

/// `apply`, for a primitive with a global input.
Tensor apply_to_global(const std::shared_ptr<const Primitive>& primitive, Source where,
                       Inputs inputs);

}  // namespace weft
