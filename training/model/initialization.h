// The initial weights that published recipes give an encoder in place of torchvision's and timm's.
// docs/recipes.md lists the options.
#pragma once

#include <weft/nn/resnet.h>
#include <weft/nn/vit.h>
#include <weft/training/plan.h>

namespace weft::training {

void initialize(Plan& plan, nn::ResNet& resnet);
void initialize(Plan& plan, nn::ViT& vit);

/// Gives the module's linear layers Xavier's uniform weights, and biases of 0.
void initialize_xavier(nn::Module& module);
/// Gives them normal weights instead.
void initialize_normal(nn::Module& module, double deviation);
/// With the option `lecun`, gives its linear layers and convolutions normal weights of deviation
/// lecun / √fan-in, truncated at two deviations, and biases of 0.
void initialize_lecun(Plan& plan, nn::Module& module);

/// The patches of the ViT's own images.
Size2d patch_grid(const nn::ViT& vit);
/// A frozen variable of `nn::sincos_positions` for those, after that many rows of zeros.
Tensor fixed_positions(const nn::ViT& vit, std::int64_t width, std::int64_t zero_rows = 0);

}  // namespace weft::training
