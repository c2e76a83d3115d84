// MoCo (He et al., 2020; Chen et al., 2020): a view should pick the teacher's key for the other
// view out of a queue of earlier keys. Both views are queries.
#include <weft/losses/contrastive.h>
#include <weft/losses/similarity.h>

#include "training/methods/built_in.h"

namespace weft::training::methods {
namespace {

class Moco : public Method {
 public:
  explicit Moco(Plan& plan)
      : Method(plan, plan.views()),
        projector_(plan.projector(features, {.width = 128})),
        teacher_(plan, encoder, projector_, 0.99, 0.99),
        queue_(variable(losses::unit_rows(randn({plan.count("queue", 1024), plan.width()})),
                        {.trainable = false})),
        temperature_(plan.positive("temperature", 0.2)) {}

  Loss loss(const Step& step) override {
    const auto q = step.by_view(projector_(step.through(encoder)));
    const auto k = teacher_.embed(step);
    keys_ = k[1];
    return {losses::info_nce(cat({q[0], q[1]}), cat({k[1], k[0]}), queue_, step.group,
                             {.temperature = temperature_}),
            q[0]};
  }

  void after_step(const Step& step) override {
    teacher_.follow(step);
    assign(queue_, losses::enqueued(queue_, losses::unit_rows(keys_), step.group));
  }

  std::vector<Tensor> kept_by_each_worker() const override { return {queue_}; }

 private:
  void declare_parts(nn::Members& members) override {
    members.child("projector", projector_);
    members.child("teacher", teacher_);
    members.buffer("queue", queue_);
  }

  nn::Sequential projector_;
  Teacher teacher_;
  Tensor queue_;
  double temperature_;
  Tensor keys_;  // of the current step
};

}  // namespace

Recipe moco() { return recipe_for<Moco>({.method = "moco", .epochs = 3}); }

}  // namespace weft::training::methods
