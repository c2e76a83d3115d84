// The gradients of many slices of one tensor.
//
// The rule of a slice puts its gradient into zeros of the whole tensor's size, so a loop over n
// slices would cost n times that size. Instead, the engine keeps the slices' gradients as they are,
// and adds many of them into one tensor at a time. The sums and their order are the same.
#pragma once

#include "autograd/engine/primitive.h"

namespace weft {

/// Whether it is a slice or a diagonal, whose `forward` returns a view of a part of its input.
bool is_slice(const Primitive& primitive);

/// Those that have yet to be added to one tensor's gradient, the `sum` below, which may be
/// undefined. They are added before any other contribution is.
class SliceGradients {
 public:
  /// Takes the gradient at the output of a slice. Once those that it keeps outweigh the whole
  /// tensor, it adds them.
  void keep(const Record& slice, Tensor gradient, Tensor& sum);
  void add_to(Tensor& sum) {
    if (!gradients_.empty()) sum = std::exchange(*this, {}).added_to(sum);
  }

 private:
  Tensor added_to(const Tensor& sum) &&;

  std::vector<std::shared_ptr<const Primitive>> slices_;
  std::vector<Tensor> gradients_;
  std::int64_t elements_ = 0;
  Shape shape_;
  std::shared_ptr<ProcessGroup> shared_by_;  // of all the slices; see `SharedScope`
};

}  // namespace weft
