// Barlow Twins (Zbontar et al., 2021): the features of two views should correlate as the identity.
#include <weft/losses/barlow_twins.h>

#include "training/methods/built_in.h"

namespace weft::training::methods {
namespace {

class BarlowTwins : public Method {
 public:
  // The projector is narrow, so λ is five times the paper's.
  explicit BarlowTwins(Plan& plan)
      : Method(plan, plan.views()),
        projector_(plan.projector(features)),
        lambda_(plan.number("lambda", 0.025)) {}

  Loss loss(const Step& step) override {
    const auto z = step.embed(encoder, projector_);
    return {losses::barlow_twins(z[0], z[1], step.group, {.lambda = lambda_}), z[0]};
  }

 private:
  void declare_parts(nn::Members& members) override { members.child("projector", projector_); }

  nn::Sequential projector_;
  double lambda_;
};

}  // namespace

Recipe barlow() { return recipe_for<BarlowTwins>({.method = "barlow"}); }

}  // namespace weft::training::methods
