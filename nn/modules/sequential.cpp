#include <weft/nn/batch_norm.h>
#include <weft/nn/layers.h>
#include <weft/nn/sequential.h>

#include <typeinfo>

#include "tensor/fail.h"

namespace weft::nn {
namespace {

/// Not a class derived from it, which may have a `forward` of its own.
template <class Layer>
bool is_exactly(const Module& module) {
  return typeid(module) == typeid(Layer);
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
    if (i + 1 < size() && is_exactly<BatchNorm>(*layers_[i]) && is_exactly<ReLU>(*layers_[i + 1])) {
      y = static_cast<BatchNorm&>(*layers_[i++]).with_relu({y, caller()});
    } else {
      y = (*layers_[i])({y, caller()});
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
