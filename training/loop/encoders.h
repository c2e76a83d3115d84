// The encoders that `--model` names.
#pragma once

#include <weft/nn/vit.h>
#include <weft/training/plan.h>

namespace weft::training {

struct Encoder {
  nn::Sequential network;
  std::int64_t features;
};

WEFT_API const std::vector<std::string>& model_names();

bool is_resnet(const std::string& model);

/// With random weights, or those of the settings' `init`. A ResNet or a ViT is the network's only
/// layer.
Encoder make_encoder(Plan& plan);

/// What is saved of a network: its only layer if it has one, so that the names are torchvision's or
/// timm's.
nn::Module& stored_module(nn::Sequential& network);

}  // namespace weft::training
