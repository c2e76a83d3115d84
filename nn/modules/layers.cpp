#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/nn/layers.h>

#include <cmath>

#include "autograd/ops/rules.h"

namespace weft::nn {
namespace {

/// Uniform within ±1/√fan_in.
Tensor initial(const Shape& shape, std::int64_t fan_in) {
  return (2 * rand(shape) - 1) / std::sqrt(static_cast<double>(std::max<std::int64_t>(fan_in, 1)));
}

}  // namespace

Linear::Linear(std::int64_t inputs, std::int64_t outputs, LinearOptions options) {
  if (inputs < 0 || outputs < 0)
    fail("Linear: sizes must not be negative, got {} and {}", inputs, outputs);
  weight = variable(initial({outputs, inputs}, inputs));
  if (options.bias) bias = variable(initial({outputs}, inputs));
}

Tensor Linear::forward(const Tensor& x) {
  if (x.ndim() == 0 || x.shape()[-1] != weight.shape()[1]) {
    fail("Linear: the input's last size must be {}, got shape {}", weight.shape()[1], x.shape());
  }
  // A bias that a user has given another shape still broadcasts.
  if (bias.defined() && bias.shape() != Shape{weight.shape()[0]})
    return linear({x, caller()}, weight) + bias;
  return linear({x, caller()}, weight, bias);
}

Linear Linear::blank() const {
  return {weight.shape()[1], weight.shape()[0], {.bias = bias.defined()}};
}

void Linear::declare(Members& members) {
  members.parameter("weight", weight);
  members.parameter("bias", bias);
}

Conv2d::Conv2d(std::int64_t channels, std::int64_t filters, Size2d kernel, Conv2dOptions options)
    : options_(options) {
  if (options.groups < 1 || channels % options.groups != 0 || filters % options.groups != 0) {
    fail("Conv2d: the groups must divide the {} channels and the {} filters, got {}", channels,
         filters, options.groups);
  }
  const Shape shape{filters, channels / options.groups, kernel.height, kernel.width};
  if (*std::min_element(shape.begin(), shape.end()) < 1) {
    fail("Conv2d: sizes must be positive, got a weight of shape {}", shape);
  }
  const std::int64_t fan_in = shape.elements() / filters;
  // Kept in the layout that the kernels read, and that its gradient arrives in.
  weight = variable(constant(array_of(initial(shape, fan_in)).laid_out(channels_last(4))));
  if (options.bias) bias = variable(initial({filters}, fan_in));
}

Tensor Conv2d::forward(const Tensor& x) {
  return conv2d_with_bias({x, caller()}, weight, bias, convolution());
}

ConvolutionOptions Conv2d::convolution() const {
  return {options_.stride, options_.padding, options_.dilation, options_.groups};
}

Conv2d Conv2d::blank() const {
  const Shape& shape = weight.shape();
  return {shape[1] * options_.groups, shape[0], {shape[2], shape[3]}, options_};
}

void Conv2d::declare(Members& members) {
  members.parameter("weight", weight);
  members.parameter("bias", bias);
}

Embedding::Embedding(std::int64_t count, std::int64_t width) {
  if (count < 1 || width < 1)
    fail("Embedding: sizes must be positive, got {} and {}", count, width);
  weight = variable(randn({count, width}));
}

Tensor Embedding::forward(const Tensor& x) {
  Shape shape = x.shape();
  shape.push_back(weight.shape()[1]);
  return reshape(
      {gather_as("Embedding", {weight, caller()}, 0, reshape(x, {x.size(), 1})), caller()}, shape);
}

void Embedding::declare(Members& members) { members.parameter("weight", weight); }

Tensor Dropout::forward(const Tensor& x) {
  return is_training() ? dropout({x, caller()}, probability_) : x;
}

Tensor StochasticDepth::forward(const Tensor& x) {
  return is_training() ? stochastic_depth({x, caller()}, probability_) : x;
}

Tensor Lambda::forward(const Tensor& x) {
  if (!function_) fail("Lambda: needs a function");
  return function_(x);
}

Tensor GELU::forward(const Tensor& x) { return gelu({x, caller()}, options_); }

Tensor SiLU::forward(const Tensor& x) { return silu({x, caller()}); }

Tensor ReLU::forward(const Tensor& x) { return relu({x, caller()}); }

Tensor Flatten::forward(const Tensor& x) { return flatten({x, caller()}, 1); }

Tensor MaxPool2d::forward(const Tensor& x) { return max_pool2d({x, caller()}, kernel_, options_); }

Tensor AvgPool2d::forward(const Tensor& x) { return avg_pool2d({x, caller()}, kernel_, options_); }

Tensor AdaptiveAvgPool2d::forward(const Tensor& x) {
  return adaptive_avg_pool2d({x, caller()}, size_);
}

}  // namespace weft::nn
