// MAE (He et al., 2022): a ViT sees a few of an image's patches, and a small decoder reconstructs
// the rest.
#include <weft/dist/collectives.h>
#include <weft/nn/vit.h>
#include <weft/tensor/error.h>

#include "training/methods/built_in.h"

namespace weft::training::methods {
namespace {

nn::ViT& vit_of(nn::Sequential& encoder) {
  auto* vit = dynamic_cast<nn::ViT*>(&encoder[0]);
  if (vit == nullptr)
    throw InputError("--method mae needs a ViT; give --model vit_mini, or a larger one");
  return *vit;
}

std::int64_t count_patches(const nn::ViTOptions& vit) {
  if (vit.size.height % vit.patch != 0 || vit.size.width % vit.patch != 0)
    throw InputError("--method mae needs whole patches; give a --size that is a multiple of " +
                     std::to_string(vit.patch));
  return vit.size.height / vit.patch * (vit.size.width / vit.patch);
}

/// [images, patches, values], from [images, channels, height, width].
Tensor patches_of(const Tensor& images, std::int64_t side) {
  const Shape& shape = images.shape();
  const Shape grid{shape[0], shape[1], shape[2] / side, side, shape[3] / side, side};
  return reshape(permute(reshape(images, grid), {0, 2, 4, 3, 5, 1}),
                 {shape[0], grid[2] * grid[4], side * side * shape[1]});
}

class Mae : public Method {
 public:
  explicit Mae(Plan& plan)
      : Method(
            plan,
            plan.views(
                {datasets::crop_and_flip({plan.settings().views == "photo" ? 0.2 : 0.85, 1}), 1})),
        vit_(vit_of(encoder)),
        patches_(count_patches(vit_.options())),
        kept_(static_cast<std::int64_t>(static_cast<double>(patches_) *
                                        (1 - plan.fraction("mask", 0.5)))),
        normalizes_(plan.count("normalize_targets", 0, /*least=*/0) > 0) {
    if (kept_ < 1 || kept_ == patches_)
      throw InputError("--set mask must hide some of the patches, and leave some");
    const std::int64_t heads = plan.count("decoder_heads", 2);
    const std::int64_t width = plan.count("decoder_width", 64);
    if (width % heads != 0) throw InputError("--set decoder_heads must divide decoder_width");
    narrow_.add(nn::Linear(features, width));
    mask_token_ = variable(0.02 * randn({width}));
    positions_ = variable(0.02 * randn({1 + patches_, width}));
    for (std::int64_t i = plan.count("decoder_depth", 1); i > 0; --i)
      decoder_.add(nn::backward_barrier(nn::TransformerBlock(width, heads)));
    decoder_.add(nn::LayerNorm(width));
    decoder_.add(nn::Linear(width, vit_.options().patch * vit_.options().patch * plan.images()[1]));
  }

  Loss loss(const Step& step) override {
    const Tensor order = step.shuffled_patches(patches_);
    const Tensor tokens = step.through([this](const auto& in) { return vit_.tokens(in[0], in[1]); },
                                       {step.views[0], slice(order, 1, 0, kept_)});
    const Tensor predicted =
        step.through([this](const auto& in) { return reconstruct(in[0], in[1]); }, {tokens, order});

    const Tensor hidden = unsqueeze(slice(order, 1, kept_, patches_), 2);
    Tensor targets = gather(patches_of(step.views[0], vit_.options().patch), 1, hidden);
    if (normalizes_) targets = layer_norm(targets, {}, {}, 1e-6);
    return {dist::batch_mean(mean(square(predicted - targets), {1, 2}), step.group),
            mean(tokens, 1)};
  }

 private:
  /// Predicts the masked patches. Attention ignores order, so the tokens stay shuffled, and the
  /// position embeddings are shuffled to match.
  Tensor reconstruct(const Tensor& tokens, const Tensor& order) {
    const std::int64_t rows = order.shape()[0];
    const Tensor masks = expand(mask_token_, {rows, patches_ - kept_, mask_token_.size()});
    const Tensor x = cat({narrow_(tokens), masks}, 1);
    const Tensor indices = flatten(pad(order + 1, 1, 1, 0));  // the class token's is 0
    const Tensor y = decoder_(x + reshape(index_select(positions_, 0, indices), x.shape()));
    return slice(y, 1, 1 + kept_, 1 + patches_);
  }

  void declare_parts(nn::Members& members) override {
    members.child("narrow", narrow_);
    members.parameter("mask_token", mask_token_);
    members.parameter("positions", positions_);
    members.child("decoder", decoder_);
  }

  nn::ViT& vit_;
  std::int64_t patches_;
  std::int64_t kept_;
  bool normalizes_;
  nn::Sequential narrow_;
  Tensor mask_token_;
  Tensor positions_;
  nn::Sequential decoder_;
};

}  // namespace

Recipe mae() {
  return recipe_for<Mae>(
      {.method = "mae", .model = "vit_mini", .epochs = 4, .lr = 1e-3, .weight_decay = 0.05});
}

}  // namespace weft::training::methods
