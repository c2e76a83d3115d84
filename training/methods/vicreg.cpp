// VICReg (Bardes, Ponce and LeCun, 2022): two views should agree, while each feature keeps its
// variance and no two vary together.
#include <weft/losses/vicreg.h>

#include "training/methods/built_in.h"

namespace weft::training::methods {
namespace {

class Vicreg : public Method {
 public:
  explicit Vicreg(Plan& plan)
      : Method(plan, plan.views()),
        projector_(plan.projector(features)),
        weights_{.invariance = plan.number("invariance", 25),
                 .variance = plan.number("variance", 25),
                 .covariance = plan.number("covariance", 4)} {}

  Loss loss(const Step& step) override {
    const auto z = step.embed(encoder, projector_);
    return {losses::vicreg(z[0], z[1], step.group, weights_), z[0]};
  }

 private:
  void declare_parts(nn::Members& members) override { members.child("projector", projector_); }

  nn::Sequential projector_;
  losses::VicregOptions weights_;
};

}  // namespace

Recipe vicreg() { return recipe_for<Vicreg>({.method = "vicreg"}); }

}  // namespace weft::training::methods
