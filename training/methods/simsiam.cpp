// SimSiam (Chen and He, 2021): from one view, predict the other's embedding, which is behind a
// stop-gradient.
#include <weft/losses/similarity.h>

#include "training/methods/built_in.h"

namespace weft::training::methods {
namespace {

class Simsiam : public Method {
 public:
  explicit Simsiam(Plan& plan)
      : Method(plan, plan.views()),
        projector_(plan.projector(features, {.width = 512})),
        predictor_(plan.mlp(plan.width(), {plan.count("predictor", 512), plan.width()})) {
    plan.add_norm(projector_, plan.width());
  }

  Loss loss(const Step& step) override {
    const Tensor both = projector_(step.through(encoder));
    const auto z = step.by_view(detach(both));
    return {losses::negative_cosine(predictor_(both), cat({z[1], z[0]}), step.group), z[0]};
  }

 private:
  void declare_parts(nn::Members& members) override {
    members.child("projector", projector_);
    members.child("predictor", predictor_);
  }

  nn::Sequential projector_;
  nn::Sequential predictor_;
};

}  // namespace

Recipe simsiam() {
  return recipe_for<Simsiam>(
      {.method = "simsiam", .epochs = 3, .lr = 0.5, .optimizer = "sgd", .weight_decay = 1e-4});
}

}  // namespace weft::training::methods
