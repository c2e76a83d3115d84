// MSN (Assran et al., 2022): views that lack some of their patches should predict the teacher's
// distribution over prototypes for a whole view, while the batch uses all prototypes.
#include <weft/losses/clustering.h>
#include <weft/tensor/error.h>

#include "training/methods/built_in.h"
#include "training/methods/parts.h"

namespace weft::training::methods {
namespace {

class Msn : public GlobalMethod {
 public:
  explicit Msn(Plan& plan)
      : GlobalMethod(plan, plan.multi_crop()),
        vit_(vit_of(plan, encoder)),
        head_(plan.projector(features, {.width = 128, .gelu = true})),
        teacher_(plan, encoder, head_, 0.95),
        prototypes_(Prototypes({plan.count("prototypes", 256), plan.width()}).weight),
        kept_(static_cast<std::int64_t>(static_cast<double>(patch_count(vit_)) *
                                        (1 - plan.fraction("mask", 0.15)))),
        options_{.temperature = plan.positive("temperature", 0.1),
                 .sharpening = plan.positive("sharpening", 0.25),
                 .sinkhorn_iterations = plan.count("sinkhorn", 3, /*least=*/0),
                 .me_max = plan.number("me_max", 1)} {
    if (kept_ < 1) throw InputError("--set mask must leave some of the patches");
  }

  Loss loss(const Step& step) override {
    const Tensor target = teacher_.embed(step, 1)[0];

    // The second view loses the same random patches in every image. The local views stay whole.
    const Tensor& images = step.views[1];
    const Tensor kept = slice(randperm(patch_count(vit_), images.device()), 0, 0, kept_);
    std::vector<Tensor> anchors{head_(step.only(1, 1).through(
        [this](const auto& in) { return select(vit_.tokens(in[0], in[1]), 1, 0); },
        {images, expand(kept, {images.shape()[0], kept_})}))};
    if (const std::int64_t locals = std::ssize(step.views) - 2; locals > 0)
      std::ranges::move(step.only(2, locals).embed(encoder, head_), std::back_inserter(anchors));
    return {losses::msn(anchors, target, prototypes_, {}, options_), target};
  }

  void after_step(const Step& step) override { teacher_.follow(step); }

  // The prototypes have neither weight decay nor clipping.
  std::vector<ParameterGroup> parameter_groups() const override {
    return {{.parameters = {prototypes_}, .decays = false}};
  }
  std::vector<std::vector<Tensor>> clipping_groups() const override {
    std::vector<Tensor> network = encoder.parameters();
    std::ranges::move(head_.parameters(), std::back_inserter(network));
    return {network};
  }

 private:
  void declare_parts(nn::Members& members) override {
    members.child("head", head_);
    members.child("teacher", teacher_);
    members.parameter("prototypes", prototypes_);
  }

  nn::ViT& vit_;
  nn::Sequential head_;
  Teacher teacher_;
  Tensor prototypes_;
  std::int64_t kept_;
  losses::MsnOptions options_;
};

}  // namespace

Recipe msn() {
  return recipe_for<Msn>({.method = "msn",
                          .model = "vit_mini",
                          .epochs = 4,
                          .lr = 0.02,
                          .optimizer = "muon",
                          .weight_decay = 0.05});
}

}  // namespace weft::training::methods
