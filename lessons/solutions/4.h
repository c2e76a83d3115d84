// The solution of exercise 4.
#pragma once

#include "lesson.h"

/// √(a² + b²) as one op, which can be differentiated twice.
inline Tensor hypotenuse(const Tensor& a, const Tensor& b) {
  using Tensors = std::vector<Tensor>;
  const auto forward = [](const Tensors& in) { return sqrt(square(in[0]) + square(in[1])); };
  const CustomRule rule = [](const Tensors& in, const Tensor& output, const Tensor& g) {
    return Tensors{g * in[0] / output, g * in[1] / output};
  };
  return custom_op("hypotenuse", {a, b}, forward, rule);
}
