#include <weft/nn/batch_norm.h>
#include <weft/nn/layers.h>
#include <weft/nn/sequential.h>

#include <typeinfo>

#include "nn/modules/convolution_with_norm.h"
#include "tensor/fail.h"

namespace weft::nn {
namespace {

/// Not a class derived from it, which may have a `forward` of its own.
template <class Layer>
bool is_at(const std::vector<std::unique_ptr<Module>>& layers, std::size_t index) {
  if (index >= layers.size()) return false;
  const Module& layer = *layers[index];
  return typeid(layer) == typeid(Layer);
}

}  // namespace

Module& Sequential::append(std::unique_ptr<Module> layer) {
  if (group().size() > 1) {
    fail(
        "Sequential: a layer that is added after replicate() or shard() would not be synchronised; "
        "add it before");
  }
  return *layers_.emplace_back(std::move(layer));
}

Module& Sequential::operator[](std::size_t index) {
  if (index >= size()) fail("Sequential: index {} is out of range for {} layers", index, size());
  return *layers_[index];
}

Tensor Sequential::forward(const Tensor& x) {
  Tensor y = x;
  for (std::size_t i = 0; i < size(); ++i) {
    Module& layer = *layers_[i];
    if (is_at<Conv2d>(layers_, i) && is_at<BatchNorm>(layers_, i + 1)) {
      const bool relu = is_at<ReLU>(layers_, i + 2);
      const ConvolutionWithNorm both{static_cast<Conv2d&>(layer),
                                     static_cast<BatchNorm&>(*layers_[i + 1]), relu};
      y = both({y, caller()});
      i += relu ? 2 : 1;
    } else if (is_at<BatchNorm>(layers_, i) && is_at<ReLU>(layers_, i + 1)) {
      y = static_cast<BatchNorm&>(layer).with_relu({y, caller()});
      ++i;
    } else {
      y = layer({y, caller()});
    }
  }
  return y;
}

Sequential Sequential::blank() const {
  Sequential copy;
  for (const auto& layer : layers_) copy.layers_.push_back(blank_of(*layer));
  return copy;
}

void Sequential::declare(Members& members) {
  for (std::size_t i = 0; i < size(); ++i) members.child(std::to_string(i), *layers_[i]);
}

}  // namespace weft::nn
