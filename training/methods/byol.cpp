// BYOL (Grill et al., 2020): from one view, predict the other view's embedding by an EMA teacher,
// which is a moving average of the network.
#include <weft/losses/similarity.h>

#include "training/methods/built_in.h"

namespace weft::training::methods {
namespace {

class Byol : public Method {
 public:
  explicit Byol(Plan& plan)
      : Method(plan, plan.views()),
        projector_(plan.projector(features, {.width = 128})),
        teacher_(plan, encoder, projector_, 0.95),
        predictor_(plan.predictor(plan.count("predictor", 2048, /*least=*/0))) {}

  Loss loss(const Step& step) override {
    const auto p = step.project(predictor_, step.embed(encoder, projector_));
    const auto z = teacher_.embed(step);
    // Each direction is the squared distance of two unit vectors: 2 - 2 · cosine.
    return {4 + 4 * losses::negative_cosine(cat({p[0], p[1]}), cat({z[1], z[0]}), step.group),
            z[0]};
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
};

}  // namespace

Recipe byol() { return recipe_for<Byol>({.method = "byol", .epochs = 3, .lr = 1e-3}); }

}  // namespace weft::training::methods
