// DINOv2 (Oquab et al., 2024): iBOT with the KoLeo regulariser, which spreads the class tokens. The
// paper also gives the patches a head of their own, and replaces the centres by Sinkhorn-Knopp.
#include <weft/datasets/masks.h>
#include <weft/losses/masked_modelling.h>

#include <cmath>

#include "training/methods/built_in.h"
#include "training/methods/parts.h"
#include "training/model/initialization.h"

namespace weft::training::methods {
namespace {

/// The head of the class tokens, and last that of the patches, which may be the same one.
nn::Sequential make_heads(Plan& plan, std::int64_t features, std::int64_t prototypes) {
  nn::Sequential heads;
  heads.add(dino_head(plan, features, prototypes, token_projector));
  if (plan.flag("patch_head", true))
    heads.add(dino_head(plan, features, prototypes, token_projector));
  return heads;
}

losses::TokenScores scores_of(const Step& step, nn::Sequential& heads, const Tokens& tokens,
                              const Tensor& mask) {
  return {step.by_view(heads[0](tokens.classes)),
          heads[heads.size() - 1](datasets::select_masked(tokens.patches, mask))};
}

class DinoV2 : public GlobalMethod {
 public:
  explicit DinoV2(Plan& plan)
      : GlobalMethod(plan, plan.multi_crop()),
        vit_(vit_of(plan, encoder)),
        mask_token_(variable(zeros({1, features}))),
        centres_(zero_centres(plan.count("prototypes", 512))),
        heads_(make_heads(plan, features, centres_.views.size())),
        teacher_(plan, encoder, heads_, 0.95),
        masks_(mask_options(plan)),
        centre_momentum_(plan.fraction("centre_momentum", 0.9)),
        teacher_temperature_(plan, "teacher_temperature", 0.04),
        options_{{.student_temperature = plan.positive("temperature", 0.1),
                  .sinkhorn_iterations = plan.count("sinkhorn", 3, /*least=*/0)},
                 plan.number("koleo", 0.1)} {
    // The mask token counts as part of the backbone's first layer.
    const double decay = plan.given("layer_decay").value_or(1);
    groups_ = {{{mask_token_}, std::pow(decay, vit_.layout().depth + 1)}};
    clipped_ = {encoder.parameters()};
    clipped_[0].push_back(mask_token_);
    const std::int64_t frozen_steps = plan.count("frozen_steps", 0, /*least=*/0);
    for (std::size_t i = 0; i < heads_.size(); ++i) {
      auto& head = dynamic_cast<nn::Sequential&>(heads_[i]);
      groups_.push_back(
          {.parameters = prototypes_of(head).parameters(), .first_step = frozen_steps});
      clipped_.push_back(head.parameters());
    }
  }

  Loss loss(const Step& step) override {
    masks_.step = step.number;
    const std::int64_t rows = step.views[0].shape()[0];
    const Tensor mask = datasets::block_masks(2 * rows, patch_grid(vit_), masks_);
    const Step global = step.only(0, 2);
    targets_ = scores_of(global, teacher_.head, tokens_of(global, teacher_.encoder), mask);

    const Tokens student = tokens_of(step, encoder, mask, mask_token_);
    const std::vector<Tensor> classes = step.by_view(student.classes);
    options_.scores.teacher_temperature = teacher_temperature_.at(step);
    return {losses::dinov2(targets_, scores_of(step, heads_, student, mask),
                           {classes[0], classes[1]}, mask, centres_, {}, options_),
            classes[0]};
  }

  void after_step(const Step& step) override {
    teacher_.follow(step);
    if (options_.scores.sinkhorn_iterations == 0)
      move_centres(centres_, targets_, centre_momentum_);
  }

  std::vector<ParameterGroup> parameter_groups() const override { return groups_; }
  std::vector<std::vector<Tensor>> clipping_groups() const override { return clipped_; }

 private:
  void declare_parts(nn::Members& members) override {
    members.parameter("mask_token", mask_token_);
    members.child("heads", heads_);
    members.child("teacher", teacher_);
    members.buffer("centre", centres_.views);
    members.buffer("patch_centre", centres_.patches);
  }

  nn::ViT& vit_;
  Tensor mask_token_;
  losses::Centres centres_;
  nn::Sequential heads_;
  Teacher teacher_;
  datasets::BlockMaskOptions masks_;
  double centre_momentum_;
  WarmedTemperature teacher_temperature_;
  losses::DinoV2Options options_;
  std::vector<ParameterGroup> groups_;
  std::vector<std::vector<Tensor>> clipped_;
  losses::TokenScores targets_;  // of the current step
};

}  // namespace

Recipe dinov2() {
  return recipe_for<DinoV2>({.method = "dinov2",
                             .model = "vit_mini",
                             .epochs = 4,
                             .lr = 0.02,
                             .optimizer = "muon",
                             .weight_decay = 0.05});
}

}  // namespace weft::training::methods
