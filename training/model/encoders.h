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

WEFT_API bool is_resnet(const std::string& model);
WEFT_API bool is_vit(const std::string& model);

/// The weights are random, or those of the settings' `init`. A ResNet or a ViT is the network's
/// only layer.
Encoder make_encoder(Plan& plan);

/// The module whose state is saved. For a network of one layer it is that layer, so that the names
/// are torchvision's or timm's.
nn::Module& stored_module(nn::Sequential& network);

std::vector<nn::Module*> batch_norms_in(nn::Module& module);

}  // namespace weft::training
