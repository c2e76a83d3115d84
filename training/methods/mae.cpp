// MAE (He et al., 2022): a ViT sees a few of an image's patches, and a small decoder reconstructs
// the rest.
#include <weft/dist/collectives.h>
#include <weft/tensor/error.h>

#include "training/methods/built_in.h"
#include "training/methods/parts.h"
#include "training/model/initialization.h"

namespace weft::training::methods {
namespace {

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
      : Method(plan, one_crop(plan)),
        vit_(vit_of(plan, encoder)),
        patches_(patch_count(vit_)),
        kept_(static_cast<std::int64_t>(static_cast<double>(patches_) *
                                        (1 - plan.fraction("mask", 0.5)))),
        normalizes_(plan.count("normalize_targets", 0, /*least=*/0) > 0),
        correction_(plan.flag("unbiased_targets") ? 1 : 0),
        decays_mask_token_(plan.flag("decay_mask_token")) {
    if (kept_ < 1 || kept_ == patches_)
      throw InputError("--set mask must hide some of the patches, and leave some");
    const std::int64_t width = plan.count("decoder_width", 64);
    narrow_.add(nn::Linear(features, width));
    mask_token_ = variable(0.02 * randn({width}));
    positions_ = plan.flag("sincos") ? fixed_positions(vit_, width, /*zero_rows=*/1)
                                     : variable(0.02 * randn({1 + patches_, width}));
    decoder_ = transformer({width, plan.count("decoder_depth", 1), plan.count("decoder_heads", 2)},
                           plan.given("decoder_eps").value_or(1e-5), "decoder");
    decoder_.add(nn::Linear(width, vit_.options().patch * vit_.options().patch * plan.images()[1]));
    if (!plan.flag("xavier")) return;
    initialize_xavier(narrow_);
    initialize_xavier(decoder_);
  }

  Loss loss(const Step& step) override {
    const Tensor order = step.shuffled_patches(patches_);
    const Tensor tokens = step.through([this](const auto& in) { return vit_.tokens(in[0], in[1]); },
                                       {step.views[0], slice(order, 1, 0, kept_)});
    const Tensor predicted =
        step.through([this](const auto& in) { return reconstruct(in[0], in[1]); }, {tokens, order});

    const Tensor hidden = unsqueeze(slice(order, 1, kept_, patches_), 2);
    Tensor targets = gather(patches_of(step.views[0], vit_.options().patch), 1, hidden);
    if (normalizes_) {
      targets = (targets - mean(targets, 2, {.keepdims = true})) /
                sqrt(var(targets, 2, {.correction = correction_, .keepdims = true}) + 1e-6);
    }
    return {dist::batch_mean(mean(square(predicted - targets), {1, 2}), step.group),
            mean(tokens, 1)};
  }

  std::vector<ParameterGroup> parameter_groups() const override {
    if (!decays_mask_token_) return {};
    return {{.parameters = {mask_token_}, .decays = true}};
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
  double correction_;
  bool decays_mask_token_;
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
