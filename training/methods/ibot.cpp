// iBOT (Zhou et al., 2022): DINO, in which the student's global views have masked patches. For each
// of those it should also predict the teacher's distribution over prototypes.
#include <weft/datasets/masks.h>
#include <weft/losses/masked_modelling.h>

#include "training/methods/built_in.h"
#include "training/methods/parts.h"
#include "training/model/initialization.h"

namespace weft::training::methods {
namespace {

class Ibot : public GlobalMethod {
 public:
  explicit Ibot(Plan& plan)
      : GlobalMethod(plan, plan.multi_crop()),
        grid_(patch_grid(vit_of(plan, encoder))),
        mask_token_(variable(zeros({1, features}))),
        centres_(zero_centres(plan.count("prototypes", 512))),
        head_(dino_head(plan, features, centres_.views.size(), token_projector)),
        teacher_(plan, encoder, head_, 0.95),
        masks_(mask_options(plan)),
        frozen_epochs_(plan.count("frozen_epochs", 0, /*least=*/0)),
        centre_momentum_(plan.fraction("centre_momentum", 0.9)),
        temperature_(plan.positive("temperature", 0.1)),
        of_views_(plan, "teacher_temperature", 0.04),
        of_patches_(plan, "patch_temperature", 0.07) {
    const std::int64_t side = std::min(grid_.height, grid_.width) / 3;
    masks_.smallest_block = side * side;
  }

  Loss loss(const Step& step) override {
    prototypes_of(head_).freeze(step.epoch < frozen_epochs_);
    masks_.step = step.number;
    const Tensor mask = datasets::block_masks(2 * step.views[0].shape()[0], grid_, masks_);
    const Tokens student = tokens_of(step, encoder, mask, mask_token_);
    const losses::TokenScores predictions{step.by_view(head_(student.classes)),
                                          head_(datasets::select_masked(student.patches, mask))};

    const Tokens teacher = tokens_of(step.only(0, 2), teacher_.encoder);
    const Tensor all_patches = teacher_.head(teacher.patches);
    const losses::TokenScores targets{step.by_view(teacher_.head(teacher.classes), 2),
                                      datasets::select_masked(all_patches, mask)};
    seen_ = {targets.views, mean(all_patches, 1)};
    return {
        losses::ibot(targets, predictions, mask, centres_, {},
                     {{of_views_.at(step), temperature_}, {of_patches_.at(step), temperature_}}),
        targets.views[0]};
  }

  void after_step(const Step& step) override {
    teacher_.follow(step);
    move_centres(centres_, seen_, centre_momentum_);
  }

 private:
  void declare_parts(nn::Members& members) override {
    members.parameter("mask_token", mask_token_);
    members.child("head", head_);
    members.child("teacher", teacher_);
    members.buffer("centre", centres_.views);
    members.buffer("patch_centre", centres_.patches);
  }

  Size2d grid_;
  Tensor mask_token_;
  losses::Centres centres_;
  nn::Sequential head_;
  Teacher teacher_;
  datasets::BlockMaskOptions masks_;
  std::int64_t frozen_epochs_;
  double centre_momentum_;
  double temperature_;
  WarmedTemperature of_views_;
  WarmedTemperature of_patches_;
  losses::TokenScores seen_;  // the teacher's in the current step, with each image's mean patch
};

}  // namespace

Recipe ibot() {
  return recipe_for<Ibot>({.method = "ibot",
                           .model = "vit_mini",
                           .epochs = 4,
                           .lr = 0.02,
                           .optimizer = "muon",
                           .weight_decay = 0.05});
}

}  // namespace weft::training::methods
