// NNCLR (Dwibedi et al., 2021): SimCLR in which one view is replaced by its nearest neighbour among
// the embeddings of earlier images.
#include <weft/losses/contrastive.h>
#include <weft/losses/similarity.h>

#include "training/methods/built_in.h"
#include "training/methods/parts.h"

namespace weft::training::methods {
namespace {

class Nnclr : public GlobalMethod {
 public:
  explicit Nnclr(Plan& plan)
      : GlobalMethod(plan, plan.views()),
        projector_(plan.projector(features, {.width = 128, .output_norm = true})),
        predictor_(plan.predictor(plan.count("predictor", 512, /*least=*/0))),
        queue_(random_queue(plan.count("queue", 4096), plan.width())),
        options_{plan.positive("temperature", 0.2), plan.flag("symmetric", true)} {}

  Loss loss(const Step& step) override {
    const auto z = step.embed(encoder, projector_);
    const auto p = step.project(predictor_, z);
    newest_ = detach(z[0]);
    return {(losses::nnclr(z[0], p[1], queue_, {}, options_) +
             losses::nnclr(z[1], p[0], queue_, {}, options_)) /
                2,
            z[0]};
  }

  void after_step(const Step& /*step*/) override {
    assign(queue_, losses::enqueued(queue_, losses::unit_rows(newest_), {}));
  }

  std::vector<Tensor> kept_by_each_worker() const override { return {queue_}; }

 private:
  void declare_parts(nn::Members& members) override {
    members.child("projector", projector_);
    members.child("predictor", predictor_);
    members.buffer("queue", queue_);
  }

  nn::Sequential projector_;
  nn::Sequential predictor_;
  Tensor queue_;
  losses::NnclrOptions options_;
  Tensor newest_;  // the first view's embeddings in the current step
};

}  // namespace

Recipe nnclr() { return recipe_for<Nnclr>({.method = "nnclr", .epochs = 4, .lr = 3e-3}); }

}  // namespace weft::training::methods
