// LeJEPA (Balestriero and LeCun, 2025): all views should agree with the global ones, and look
// normally distributed along any direction.
#include <weft/losses/sigreg.h>
#include <weft/nn/layers.h>

#include "training/methods/built_in.h"

namespace weft::training::methods {
namespace {

std::int64_t global_views(Plan& plan) { return plan.count("global_views", 2, /*least=*/2); }

/// The authors' example has a linear layer, here of `embedding` outputs, before its projector.
nn::Sequential make_projector(Plan& plan, std::int64_t features) {
  if (!plan.given("embedding")) return plan.projector(features, {.width = 64});
  const std::int64_t width = plan.count("embedding", 1);
  nn::Sequential head =
      plan.mlp(features, {.width = width, .layers = 1, .output_bias = true, .weight_std = 0.02});
  head.add(plan.projector(width, {.width = 64}));
  return head;
}

class Lejepa : public Method {
 public:
  explicit Lejepa(Plan& plan)
      : Method(plan, plan.multi_crop(global_views(plan))),
        projector_(make_projector(plan, features)),
        options_{.lambda = plan.fraction("lambda", 0.05), .global_views = global_views(plan)},
        directions_(plan.count("directions", 256)) {}

  Loss loss(const Step& step) override {
    const auto z = step.embed(encoder, projector_);
    const Tensor directions =
        losses::random_directions(z[0], step.number, {directions_, step.seed});
    return {losses::lejepa(z, directions, step.group, options_), z[0]};
  }

 private:
  void declare_parts(nn::Members& members) override { members.child("projector", projector_); }

  nn::Sequential projector_;
  losses::LejepaOptions options_;
  std::int64_t directions_;
};

}  // namespace

Recipe lejepa() { return recipe_for<Lejepa>({.method = "lejepa", .epochs = 4}); }

}  // namespace weft::training::methods
