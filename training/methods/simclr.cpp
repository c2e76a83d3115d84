// SimCLR (Chen et al., 2020): a view should pick its image's other view out of the batch.
#include <weft/losses/contrastive.h>

#include "training/methods/built_in.h"

namespace weft::training::methods {
namespace {

class Simclr : public Method {
 public:
  explicit Simclr(Plan& plan)
      : Method(plan, plan.views()),
        projector_(plan.projector(features, {.width = 128})),
        temperature_(plan.positive("temperature", 0.1)) {}

  Loss loss(const Step& step) override {
    const auto z = step.embed(encoder, projector_);
    return {losses::nt_xent(z[0], z[1], step.group, {.temperature = temperature_}), z[0]};
  }

 private:
  void declare_parts(nn::Members& members) override { members.child("projector", projector_); }

  nn::Sequential projector_;
  double temperature_;
};

}  // namespace

Recipe simclr() { return recipe_for<Simclr>({.method = "simclr"}); }

}  // namespace weft::training::methods
