#pragma once

#include <weft/nn/module.h>

#include "training/model/weights_source.h"

namespace weft::training {

/// An encoder's weights, as weft, torchvision, timm or an SSL library saved them.
class Weights {
 public:
  explicit Weights(const WeightsSource& source);

  /// The kernel size of the convolution that has this name, under any prefix.
  std::optional<std::int64_t> kernel_side(const std::string& name) const;

  /// All the encoder's weights must be under one prefix, with only heads beside them; otherwise an
  /// `InputError` lists the names, and calls the encoder `model`. Position embeddings are resized,
  /// and a first layer for colour images is summed over its channels for grey ones.
  void load_into(nn::Module& encoder, const std::string& model) const;

 private:
  std::string prefix_for(const NamedTensors& expected) const;

  std::filesystem::path path_;
  NamedTensors tensors_;
};

}  // namespace weft::training
