#include "training/model/encoders.h"

#include <weft/nn/batch_norm.h>
#include <weft/nn/layers.h>
#include <weft/nn/models.h>
#include <weft/nn/resnet.h>

#include "tensor/fail.h"
#include "training/model/initialization.h"
#include "training/model/layouts.h"
#include "training/model/weights.h"

namespace weft::training {
namespace {

nn::ViTOptions vit_options(Plan& plan, const Options& layout,
                           const std::optional<Weights>& weights) {
  const Shape& images = plan.images();
  const std::string& model = plan.settings().model;
  const std::int64_t side = std::min(images[2], images[3]);
  std::int64_t usual = model == "vit_mini" ? side / 4 : side > 64 ? 16 : 4;
  if (model.starts_with("dinov2")) usual = 14;
  if (weights) usual = weights->kernel_side("patch_embed.proj.weight").value_or(usual);
  const std::int64_t patch = plan.count("patch", std::max<std::int64_t>(usual, 1));
  const bool drops_remainder = layout.at("vit_drop_remainder") > 0;
  if (side < patch || (!drops_remainder && (images[2] % patch != 0 || images[3] % patch != 0))) {
    fail<InputError>(
        "patches of side {} do not divide images of {} by {}; give a --size that is a multiple, or "
        "train with --set patch",
        patch, images[2], images[3]);
  }
  return {.classes = 0,
          .channels = images[1],
          .size = {images[2], images[3]},
          .patch = patch,
          .stochastic_depth = plan.fraction("stochastic_depth", 0),
          .eps = layout.at("vit_eps"),
          .any_size = true,
          .drop_remainder = drops_remainder,
          .uniform_depth = plan.flag("uniform_depth"),
          .position_offset = plan.given("position_offset").value_or(0)};
}

/// The first convolution's stride grows with the images, to keep the cost of the others low.
nn::Sequential convnet(Plan& plan, const std::optional<Weights>& weights) {
  const std::int64_t side = std::min(plan.images()[2], plan.images()[3]);
  std::int64_t stride = side < 64 ? 2 : side < 160 ? 4 : 8;
  if (weights) stride = std::max<std::int64_t>(weights->kernel_side("0.weight").value_or(4) / 2, 2);
  if (side < stride) fail<InputError>("--model convnet needs a --size of {} or more", stride);
  nn::Sequential network;
  const auto add_block = [&](nn::Conv2d convolution, bool pools) {
    const std::int64_t filters = network.add(std::move(convolution)).weight.shape()[0];
    if (pools) network.add(nn::MaxPool2d(2, {.ceil_mode = true}));  // the norm then has less to do
    plan.add_norm(network, filters);
    network.add(nn::ReLU());
  };
  add_block(nn::Conv2d(plan.images()[1], 48, 2 * stride,
                       {.stride = stride, .padding = stride / 2, .bias = false}),
            /*pools=*/false);
  add_block(nn::Conv2d(48, 64, 3, {.padding = 1, .bias = false}), /*pools=*/true);
  add_block(nn::Conv2d(64, 128, 3, {.padding = 1, .bias = false}), /*pools=*/false);
  add_block(nn::Conv2d(128, 128, 3, {.padding = 1, .bias = false}), /*pools=*/true);
  add_block(nn::Conv2d(128, 256, 3, {.padding = 1, .bias = false}), /*pools=*/false);
  network.add(nn::AdaptiveAvgPool2d(2));
  network.add(nn::Flatten());
  network.add(nn::Linear(1024, 256, {.bias = false}));
  plan.add_norm(network, 256);
  return network;
}

}  // namespace

const std::vector<std::string>& model_names() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> all{"small", "convnet"};
    for (const auto& [name, layout] : layouts()) all.push_back(name);
    return all;
  }();
  return names;
}

bool is_resnet(const std::string& model) { return layout_of(model).contains("resnet_stem"); }
bool is_vit(const std::string& model) { return layout_of(model).contains("vit_width"); }

Encoder make_encoder(Plan& plan) {
  const std::string& model = plan.settings().model;
  const Shape& images = plan.images();
  const nn::Norm norm = plan.settings().norm == "group" ? nn::Norm::group : nn::Norm::batch;
  const Options layout = read_layout(plan);
  read_scoring_options(plan);
  std::optional<Weights> weights;
  if (!plan.settings().init.empty()) weights.emplace(WeightsSource(plan.settings().init));
  Encoder encoder{{}, 256};
  if (is_resnet(model)) {
    const bool usual =
        weights ? weights->kernel_side("conv1.weight") == 3 : std::min(images[2], images[3]) <= 64;
    const bool is_small = plan.count("small_stem", usual ? 1 : 0, /*least=*/0) > 0;
    nn::ResNet& resnet = encoder.network.add(
        nn::ResNet(resnet_layout(layout),
                   {.classes = 0, .channels = images[1], .small_stem = is_small, .norm = norm}));
    initialize(plan, resnet);
    encoder.features = resnet.feature_count();
  } else if (is_vit(model)) {
    nn::ViT& vit =
        encoder.network.add(nn::ViT(vit_layout(layout), vit_options(plan, layout, weights)));
    initialize(plan, vit);
    encoder.features = vit.layout().width;
  } else if (model == "convnet") {
    encoder.network = convnet(plan, weights);
  } else if (model == "small") {
    encoder.network = nn::small_encoder(images[1], {images[2], images[3]}, norm);
  } else {
    fail<InputError>("--model '{}' is unknown; use {}", model, fmt::join(model_names(), ", "));
  }
  const bool antialias = is_vit(model) && layout.at("vit_antialias") > 0;
  if (weights) weights->load_into(stored_module(encoder.network), model, antialias);
  nn::backward_barrier(encoder.network);
  return encoder;
}

nn::Module& stored_module(nn::Sequential& network) {
  return network.size() == 1 ? network[0] : network;
}

std::vector<nn::Module*> batch_norms_in(nn::Module& module) {
  std::vector<nn::Module*> norms = module.modules();
  std::erase_if(norms,
                [](nn::Module* one) { return dynamic_cast<nn::BatchNorm*>(one) == nullptr; });
  return norms;
}

}  // namespace weft::training
