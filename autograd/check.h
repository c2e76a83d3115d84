// Testing a gradient against finite differences, as `torch.autograd.gradcheck` does.
#pragma once

#include <weft/autograd/tensor.h>

#include <functional>

namespace weft {

/// The step of the differences, and the largest relative error that passes.
struct GradientCheckOptions {
  double step = 1e-6;
  double tolerance = 1e-6;
};

/// The error of the tape's gradient against finite differences, and where it is largest.
struct GradientCheck {
  bool passed = true;
  /// The relative error: the largest difference beyond rounding, over the largest magnitude, in all
  /// inputs together.
  double gap = 0;
  std::size_t input = 0;     ///< its index among the inputs
  std::int64_t element = 0;  ///< in row-major order
  double from_tape = 0;
  double from_differences = 0;

  explicit operator bool() const { return passed; }
};

/// Checks the gradient of `function` at `inputs` against central differences, on a fixed random
/// weighting of its outputs. It runs the function twice for each element, so keep the inputs small.
/// Floating-point inputs must be f64; others, such as indices, are passed on as they are.
WEFT_API GradientCheck
check_gradients(const std::function<Tensor(const std::vector<Tensor>&)>& function,
                const std::vector<Tensor>& inputs, GradientCheckOptions options = {});

}  // namespace weft
