#pragma once

#include <weft/autograd/tensor.h>

#include <functional>

namespace weft {

/// A tensor on its way to the CPU. `item` leaves a GPU idle, since it waits for all the work so
/// far; a loss that is read through one of these a step or two later does not.
class WEFT_API Readback {
 public:
  /// Starts the copy, and does not wait.
  explicit Readback(const Tensor& x);

  /// The value, on the CPU and off the tape. It waits only for work from before the copy.
  Tensor get() const;

 private:
  Shape shape_;
  DType dtype_;
  std::function<void(void*)> finish_;
};

}  // namespace weft
