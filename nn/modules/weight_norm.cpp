#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/nn/weight_norm.h>

#include "autograd/engine/variable.h"
#include "autograd/ops/rules.h"

namespace weft::nn {
namespace {

Tensor lengths_of(const Operand& weight) {
  return norm(weight, weight.ndim() == 2 ? Dims{1} : Dims{1, 2, 3}, {.keepdims = true});
}

Tensor successor(const Tensor& parameter, const Tensor& value) {
  if (leaf_of("WeightNorm", parameter)->variable->placement.group && !new_parameter_hook())
    fail(
        "WeightNorm: the layer is replicated, and its new variables would not be; wrap it before "
        "replicate()");
  return variable(value, {.trainable = parameter.is_tracked()});
}

}  // namespace

WeightNorm::WeightNorm(const Tensor& weight, const Tensor& offsets,
                       std::optional<ConvolutionOptions> convolution)
    : bias(offsets.defined() ? successor(offsets, offsets) : Tensor()),
      weight_g(successor(weight, lengths_of(weight))),
      weight_v(successor(weight, weight)),
      convolution_(convolution) {}

WeightNorm::WeightNorm(Linear layer) : WeightNorm(layer.weight, layer.bias, std::nullopt) {}

WeightNorm::WeightNorm(Conv2d layer) : WeightNorm(layer.weight, layer.bias, layer.convolution()) {}

Tensor WeightNorm::forward(const Tensor& x) {
  const Operand v(weight_v, caller());
  const Tensor weight = v * (weight_g / lengths_of(v));
  return convolution_ ? conv2d_with_bias({x, caller()}, weight, bias, *convolution_)
                      : linear({x, caller()}, weight, bias);
}

WeightNorm WeightNorm::blank() const {
  // This layer's own variables may be replicated or sharded, and then cannot be taken over.
  const auto fresh = [](const Tensor& x) { return x.defined() ? variable(ones_like(x)) : x; };
  return {fresh(weight_v), fresh(bias), convolution_};
}

void WeightNorm::declare(Members& members) {
  members.parameter("bias", bias);
  members.parameter("weight_g", weight_g);
  members.parameter("weight_v", weight_v);
}

}  // namespace weft::nn
