// MoCo (He et al., 2020; Chen et al., 2020): a view should pick the teacher's key for the other
// view out of a queue of earlier keys. Unless `symmetric` is 0, both views are queries.
#include <weft/losses/contrastive.h>
#include <weft/losses/similarity.h>

#include "training/methods/built_in.h"
#include "training/methods/parts.h"

namespace weft::training::methods {
namespace {

class Moco : public Method {
 public:
  explicit Moco(Plan& plan)
      : Method(plan, plan.views()),
        projector_(plan.projector(features, {.width = 128})),
        teacher_(plan, encoder, projector_, 0.99, 0.99),
        is_symmetric_(plan.flag("symmetric", true)),
        temperature_(plan.positive("temperature", 0.2)) {
    const std::int64_t length = plan.count("queue", 1024);
    queues_.push_back(random_queue(length, plan.width()));
    if (is_symmetric_ && plan.flag("queue_per_view"))
      queues_.push_back(random_queue(length, plan.width()));
  }

  Loss loss(const Step& step) override {
    const auto q = step.embed(encoder, projector_, is_symmetric_ ? 2 : 1);
    keys_ = is_symmetric_ ? teacher_.embed(step) : teacher_.embed(step.only(1, 1), 1);
    std::ranges::reverse(keys_);
    std::vector<Tensor> terms(q.size());
    for (std::size_t view = 0; view < q.size(); ++view)
      terms[view] = losses::info_nce(q[view], keys_[view], queues_[view % queues_.size()],
                                     step.group, {.temperature = temperature_});
    return {add_all(terms) / terms.size(), q[0]};
  }

  void after_step(const Step& step) override {
    teacher_.follow(step);
    for (std::size_t i = 0; i < queues_.size(); ++i)
      assign(queues_[i], losses::enqueued(queues_[i], losses::unit_rows(keys_[i]), step.group));
  }

  std::vector<Tensor> kept_by_each_worker() const override { return queues_; }

 private:
  void declare_parts(nn::Members& members) override {
    members.child("projector", projector_);
    members.child("teacher", teacher_);
    members.buffer("queue", queues_[0]);
    if (queues_.size() > 1) members.buffer("second_queue", queues_[1]);
  }

  nn::Sequential projector_;
  Teacher teacher_;
  bool is_symmetric_;
  double temperature_;
  std::vector<Tensor> queues_;  // the negatives of each view's queries, or of both
  std::vector<Tensor> keys_;    // for each view's queries, in the current step
};

}  // namespace

Recipe moco() { return recipe_for<Moco>({.method = "moco", .epochs = 3}); }

}  // namespace weft::training::methods
