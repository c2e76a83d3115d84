// MoCo v3 (Chen, Xie and He, 2021): a view's prediction should pick the teacher's key for the other
// view out of the batch. There is no queue.
#include <weft/losses/contrastive.h>

#include "training/methods/built_in.h"

namespace weft::training::methods {
namespace {

class MocoV3 : public GlobalMethod {
 public:
  explicit MocoV3(Plan& plan)
      : GlobalMethod(plan, plan.views()),
        projector_(
            plan.projector(features, {.width = 128, .output_norm = true, .output_affine = false})),
        teacher_(plan, encoder, projector_, 0.95),
        predictor_(plan.predictor(plan.count("predictor", 512, /*least=*/0))),
        options_{plan.positive("temperature", 0.2)} {}

  Loss loss(const Step& step) override {
    const auto q = step.project(predictor_, step.embed(encoder, projector_));
    const auto k = teacher_.embed(step);
    return {losses::mocov3(q[0], k[1], {}, options_) + losses::mocov3(q[1], k[0], {}, options_),
            k[0]};
  }

  void after_step(const Step& step) override { teacher_.follow(step); }

 private:
  void declare_parts(nn::Members& members) override {
    members.child("projector", projector_);
    members.child("predictor", predictor_);
    members.child("teacher", teacher_);
  }

  nn::Sequential projector_;
  Teacher teacher_;
  nn::Sequential predictor_;
  losses::MocoV3Options options_;
};

}  // namespace

Recipe mocov3() { return recipe_for<MocoV3>({.method = "mocov3", .epochs = 3, .lr = 3e-3}); }

}  // namespace weft::training::methods
