#pragma once

#include <weft/nn/module.h>

#include "training/eval/weights_source.h"

namespace weft::training {

/// A file of an encoder's weights, as weft, torchvision, timm or an SSL library wrote it.
class Weights {
 public:
  explicit Weights(const WeightsSource& source);

  /// That of the convolution with this name, under any prefix.
  std::optional<std::int64_t> kernel_side(const std::string& name) const;

  /// Every one of the encoder's weights must be there, under one prefix, with nothing beside them
  /// but heads. Position embeddings are resized, and a first layer for colour is summed for grey.
  /// Otherwise an `InputError` gives the names, and calls the encoder `model`.
  void load_into(nn::Module& encoder, const std::string& model) const;

 private:
  std::string prefix_for(const NamedTensors& expected) const;

  std::filesystem::path path_;
  NamedTensors tensors_;
};

}  // namespace weft::training
