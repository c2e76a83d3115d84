// SwAV (Caron et al., 2020): each view should predict how a global view is assigned to prototypes,
// under the constraint that the batch uses all prototypes equally.
#include <weft/losses/clustering.h>
#include <weft/losses/contrastive.h>
#include <weft/losses/similarity.h>

#include "training/methods/built_in.h"
#include "training/methods/parts.h"

namespace weft::training::methods {
namespace {

class Swav : public Method {
 public:
  explicit Swav(Plan& plan)
      : Method(plan, plan.multi_crop()),
        projector_(plan.projector(features, {.width = 128})),
        prototypes_({plan.count("prototypes", 256), plan.width()}),
        has_weight_norm_(plan.flag("weight_norm")),
        frozen_epochs_(plan.count("frozen_epochs", 0, /*least=*/0)),
        frozen_steps_(plan.count("frozen_steps", 0, /*least=*/0)),
        queue_epoch_(plan.count("queue_epoch", 1, /*least=*/0)),
        options_{.temperature = plan.positive("temperature", 0.1),
                 .sinkhorn = {.epsilon = plan.positive("epsilon", 0.03)}} {
    normalize_prototypes();
    const std::int64_t length = plan.count("queue", 0, /*least=*/0);
    for (int view = 0; view < 2 && length > 0; ++view)
      queues_.push_back(random_queue(length, plan.width()));
  }

  Loss loss(const Step& step) override {
    // They were made in f32, so they are unit vectors only to its precision.
    if (step.number == 0 && prototypes_.weight.dtype() == DType::f64) normalize_prototypes();
    prototypes_.freeze(step.epoch < frozen_epochs_ || step.number < frozen_steps_);
    const Tensor z = losses::unit_rows(cat(step.embed(encoder, projector_)));
    embeddings_ = step.by_view(detach(z));
    options_.queues.clear();
    for (const Tensor& queue : queues_) {
      const NoGrad no_grad;
      if (step.epoch >= queue_epoch_) options_.queues.push_back(scores(queue));
    }
    return {losses::swav(step.by_view(scores(z)), step.group, options_), embeddings_[0]};
  }

  void after_step(const Step& step) override {
    normalize_prototypes();
    for (std::size_t view = 0; view < queues_.size(); ++view)
      assign(queues_[view], losses::enqueued(queues_[view], embeddings_[view], step.group));
  }

  std::vector<Tensor> kept_by_each_worker() const override { return queues_; }

 private:
  // The authors' code projects the prototypes back onto the unit sphere after each step. With
  // `weight_norm`, they are normalised in the forward pass instead.
  Tensor scores(const Tensor& z) {
    return has_weight_norm_ ? prototypes_(z)
                            : prototypes_.call([&] { return linear(z, prototypes_.weight); });
  }
  void normalize_prototypes() const {
    if (!has_weight_norm_) assign(prototypes_.weight, losses::unit_rows(prototypes_.weight));
  }

  void declare_parts(nn::Members& members) override {
    members.child("projector", projector_);
    members.child("prototypes", prototypes_);
    for (std::size_t view = 0; view < queues_.size(); ++view)
      members.buffer("queue." + std::to_string(view), queues_[view]);
  }

  nn::Sequential projector_;
  Prototypes prototypes_;
  bool has_weight_norm_;
  std::vector<Tensor> queues_;  // one for each global view, or none
  std::int64_t frozen_epochs_;
  std::int64_t frozen_steps_;
  std::int64_t queue_epoch_;
  losses::SwavOptions options_;
  std::vector<Tensor> embeddings_;  // of the current step
};

}  // namespace

Recipe swav() { return recipe_for<Swav>({.method = "swav", .epochs = 4, .lr = 3e-3}); }

}  // namespace weft::training::methods
