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
        projector_(plan.projector(features, {.width = 512, .output_norm = true})),
        predictor_(plan.predictor(plan.count("predictor", 512))),
        has_constant_lr_(plan.flag("constant_predictor_lr")) {}

  Loss loss(const Step& step) override {
    const auto z = step.embed(encoder, projector_);
    const auto p = step.project(predictor_, z);
    return {losses::negative_cosine(cat(p), detach(cat({z[1], z[0]})), step.group), z[0]};
  }

  std::vector<ParameterGroup> parameter_groups() const override {
    return {{.parameters = predictor_.parameters(), .constant_lr = has_constant_lr_}};
  }

 private:
  void declare_parts(nn::Members& members) override {
    members.child("projector", projector_);
    members.child("predictor", predictor_);
  }

  nn::Sequential projector_;
  nn::Sequential predictor_;
  bool has_constant_lr_;
};

}  // namespace

Recipe simsiam() {
  return recipe_for<Simsiam>(
      {.method = "simsiam", .epochs = 3, .lr = 0.5, .optimizer = "sgd", .weight_decay = 1e-4});
}

}  // namespace weft::training::methods
