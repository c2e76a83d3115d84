// I-JEPA (Assran et al., 2023): from one block of an image, predict the teacher's tokens for
// several others. It needs no augmentation but a crop.
#include <weft/datasets/masks.h>
#include <weft/dist/global.h>
#include <weft/losses/masked_modelling.h>

#include <numeric>

#include "training/methods/built_in.h"
#include "training/methods/parts.h"
#include "training/model/initialization.h"

namespace weft::training::methods {
namespace {

/// Unless it is pretrained, the ViT has fixed position embeddings and no class token. Blocks need a
/// finer grid than that of `vit_mini`, which gets about 8 patches a side.
Plan& with_own_vit(Plan& plan) {
  const bool is_pretrained = !plan.settings().init.empty();
  plan.set_default("vit_class_token", is_pretrained ? 1 : 0);
  plan.set_default("sincos", is_pretrained ? 0 : 1);
  if (is_pretrained || plan.settings().model != "vit_mini") return plan;
  const std::int64_t common = std::gcd(plan.images()[2], plan.images()[3]);
  std::int64_t patch = std::min((std::min(plan.images()[2], plan.images()[3]) + 7) / 8, common);
  while (common % patch != 0) ++patch;
  plan.set_default("patch", static_cast<double>(patch));
  return plan;
}

/// The last `count` of [rows, tokens, width].
Tensor last_tokens(const Tensor& x, std::int64_t count) {
  return slice(x, 1, x.shape()[1] - count, x.shape()[1]);
}

class Ijepa : public GlobalMethod {
 public:
  explicit Ijepa(Plan& plan)
      : GlobalMethod(with_own_vit(plan), one_crop(plan)),
        vit_(vit_of(plan, encoder, /*needs_class_token=*/false)),
        teacher_(plan, encoder, {}, 0.998),
        masks_{.seed = plan.settings().seed,
               .targets = plan.count("targets", 4),
               .smallest_context = plan.count("smallest_context", 1)} {
    const std::int64_t width = plan.count("predictor_width", 64);
    narrow_.add(nn::Linear(features, width));
    mask_token_ = variable(0.02 * randn({1, 1, width}));
    positions_ = fixed_positions(vit_, width);
    predictor_ =
        transformer({width, plan.count("predictor_depth", 1), plan.count("predictor_heads", 2)},
                    1e-6, "predictor");
    widen_.add(nn::Linear(width, features));
    for (nn::Sequential* layers : {&narrow_, &predictor_, &widen_})
      initialize_normal(*layers, 0.02);
    // Blocks that do not fit are refused now, and not at the step that first draws the largest.
    datasets::MultiBlockOptions hardest = masks_;
    hardest.target_area.low = hardest.target_area.high;
    hardest.context_area.high = hardest.context_area.low;
    std::ignore = datasets::multi_block_masks(1, patch_grid(vit_), hardest);
  }

  Loss loss(const Step& step) override {
    const Tensor& images = step.views[0];
    masks_.step = step.number;
    const auto masks = datasets::multi_block_masks(images.shape()[0], patch_grid(vit_), masks_);
    const Tensor context = dist::distribute(masks.context.to(images.device()), step.group);
    const Tensor blocks = dist::distribute(masks.targets.to(images.device()), step.group);

    auto* teacher = &dynamic_cast<nn::ViT&>(teacher_.encoder[0]);
    const Tensor tokens = last_tokens(
        step.through([teacher](const auto& in) { return teacher->tokens(in[0]); }, {images}),
        patch_count(vit_));
    const Tensor targets = gather(tokens, 1, unsqueeze(flatten(blocks, 1), 2));
    const Tensor predictions = step.through(
        [this](const auto& in) { return predict(in[0], in[1], in[2]); }, {images, context, blocks});
    return {losses::ijepa(predictions, targets), mean(tokens, 1)};
  }

  void after_step(const Step& step) override { teacher_.follow(step); }

 private:
  /// The predictor sees the context once for each block, with a mask token for each of its patches.
  Tensor predict(const Tensor& images, const Tensor& context, const Tensor& blocks) {
    const std::int64_t rows = blocks.shape()[0];
    const std::int64_t count = blocks.shape()[1];
    const std::int64_t patches = blocks.shape()[2];
    const std::int64_t length = context.shape()[1];
    const std::int64_t width = mask_token_.size();
    const Tensor seen =
        narrow_(last_tokens(vit_.tokens(images, context), length)) + positions_of(context);
    const Tensor x = cat({expand(unsqueeze(seen, 1), {rows, count, length, width}),
                          mask_token_ + positions_of(blocks)},
                         2);
    const Tensor y = predictor_(reshape(x, {rows * count, length + patches, width}));
    return reshape(widen_(last_tokens(y, patches)), {rows, count * patches, features});
  }

  Tensor positions_of(const Tensor& indices) const {
    Shape shape = indices.shape();
    shape.push_back(mask_token_.size());
    return reshape(index_select(positions_, 0, flatten(indices)), shape);
  }

  void declare_parts(nn::Members& members) override {
    members.child("teacher", teacher_);
    members.child("narrow", narrow_);
    members.parameter("mask_token", mask_token_);
    members.buffer("positions", positions_);
    members.child("predictor", predictor_);
    members.child("widen", widen_);
  }

  nn::ViT& vit_;
  Teacher teacher_;
  datasets::MultiBlockOptions masks_;
  nn::Sequential narrow_;
  Tensor mask_token_;
  Tensor positions_;
  nn::Sequential predictor_;
  nn::Sequential widen_;
};

}  // namespace

Recipe ijepa() {
  return recipe_for<Ijepa>({.method = "ijepa",
                            .model = "vit_mini",
                            .epochs = 4,
                            .lr = 0.02,
                            .optimizer = "muon",
                            .weight_decay = 0.05});
}

}  // namespace weft::training::methods
