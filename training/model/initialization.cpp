#include "training/model/initialization.h"

#include <weft/autograd/factories.h>

#include <cmath>

#include "tensor/fail.h"

namespace weft::training {
namespace {

double fan_in(const Tensor& weight) {
  return static_cast<double>(weight.size()) / static_cast<double>(weight.shape()[0]);
}

void draw_uniform(const Tensor& weight, double bound) {
  assign(weight, bound * (2 * rand(weight.shape()) - 1));
}

/// A convolution counts as a linear layer on its patches.
void draw_xavier(const Tensor& weight) {
  draw_uniform(weight, std::sqrt(6 / (fan_in(weight) + static_cast<double>(weight.shape()[0]))));
}

void draw_normal(const Tensor& weight, double deviation) {
  assign(weight, deviation * randn(weight.shape()));
}

void draw_truncated_normal(const Tensor& weight, double deviation) {
  Tensor x = randn(weight.shape());
  for (int again = 0; again < 3; ++again) x = where(abs(x) > 2, randn(weight.shape()), x);
  assign(weight, deviation * clamp(x, -2, 2));  // four values in a million are still outside
}

void draw_linear_layers(nn::Module& module, const std::function<void(const Tensor&)>& draw) {
  for (nn::Module* part : module.modules()) {
    const auto* layer = dynamic_cast<nn::Linear*>(part);
    if (layer == nullptr) continue;
    draw(layer->weight);
    if (layer->bias.defined()) assign(layer->bias, zeros_like(layer->bias));
  }
}

}  // namespace

void initialize(Plan& plan, nn::ResNet& resnet) {
  initialize_lecun(plan, resnet);
  const bool are_all_uniform = plan.flag("uniform_convolutions");
  const bool is_stem_uniform = plan.flag("uniform_stem");
  for (nn::Module* module : resnet.modules()) {
    const auto* layer = dynamic_cast<nn::Conv2d*>(module);
    if (layer != nullptr && (are_all_uniform || (is_stem_uniform && layer == &resnet.conv1)))
      draw_uniform(layer->weight, 1 / std::sqrt(fan_in(layer->weight)));  // as `torch.nn.Conv2d`
  }
  if (!plan.flag("zero_residual")) return;
  for (nn::Sequential& stage : resnet.stages) {
    for (std::size_t i = 0; i < stage.size(); ++i) {
      const NamedTensors block = stage[i].named_parameters();
      const Tensor last = block.at(block.contains("bn3.weight") ? "bn3.weight" : "bn2.weight");
      assign(last, zeros_like(last));
    }
  }
}

void initialize(Plan& plan, nn::ViT& vit) {
  if (plan.flag("xavier")) {
    initialize_xavier(vit.blocks);
    draw_xavier(vit.patch_embed.weight);
  }
  if (const auto deviation = plan.given("token_std"); deviation && vit.cls_token.defined())
    draw_normal(vit.cls_token, *deviation);
  if (const auto deviation = plan.given("patch_std")) {
    draw_normal(vit.patch_embed.weight, *deviation);
    assign(vit.patch_embed.bias, zeros_like(vit.patch_embed.bias));
  }
  if (!plan.flag("sincos")) return;
  const Size2d grid = patch_grid(vit);
  const Tensor fixed =
      fixed_positions(vit, vit.layout().width, vit.pos_embed.shape()[1] - grid.height * grid.width);
  vit.pos_embed = variable(unsqueeze(fixed, 0), {.trainable = false});
}

void initialize_xavier(nn::Module& module) { draw_linear_layers(module, draw_xavier); }

void initialize_normal(nn::Module& module, double deviation) {
  draw_linear_layers(module, [&](const Tensor& weight) { draw_normal(weight, deviation); });
}

void initialize_lecun(Plan& plan, nn::Module& module) {
  if (!plan.given("lecun")) return;
  const double gain = plan.positive("lecun", 1);
  const auto draw = [&](const Tensor& weight) {
    draw_truncated_normal(weight, gain / std::sqrt(fan_in(weight)));
  };
  draw_linear_layers(module, draw);
  for (nn::Module* part : module.modules()) {
    if (const auto* layer = dynamic_cast<nn::Conv2d*>(part)) draw(layer->weight);
  }
}

Size2d patch_grid(const nn::ViT& vit) {
  const nn::ViTOptions& options = vit.options();
  return {options.size.height / options.patch, options.size.width / options.patch};
}

Tensor fixed_positions(const nn::ViT& vit, std::int64_t width, std::int64_t zero_rows) {
  if (width % 4 != 0)
    fail<InputError>("sine-cosine positions need a width that is a multiple of 4, and not {}",
                     width);
  return variable(pad(nn::sincos_positions(patch_grid(vit), width), 0, zero_rows, 0),
                  {.trainable = false});
}

}  // namespace weft::training
