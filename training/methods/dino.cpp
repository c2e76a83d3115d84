// DINO (Caron et al., 2021): each view should predict the teacher's centred and sharpened
// distribution over prototypes for a global view.
#include <weft/losses/clustering.h>
#include <weft/losses/similarity.h>
#include <weft/nn/layers.h>

#include "training/methods/built_in.h"

namespace weft::training::methods {
namespace {

/// The cosines between an embedding and each prototype.
class Prototypes : public nn::Cloneable<Prototypes> {
 public:
  explicit Prototypes(const Shape& shape) : weight_(variable(losses::unit_rows(randn(shape)))) {}
  Prototypes blank() const { return Prototypes(weight_.shape()); }
  Tensor forward(const Tensor& z) override {
    return linear(losses::unit_rows(z), losses::unit_rows(weight_));
  }

 private:
  void declare(nn::Members& members) override { members.parameter("weight", weight_); }

  Tensor weight_;
};

nn::Sequential make_head(Plan& plan, std::int64_t features, std::int64_t prototypes) {
  nn::Sequential head = plan.projector(features, {.width = 128});
  head.add(Prototypes({prototypes, plan.width()}));
  return head;
}

class Dino : public Method {
 public:
  explicit Dino(Plan& plan)
      : Method(plan, plan.multi_crop()),
        centre_(variable(zeros({plan.count("prototypes", 512)}), {.trainable = false})),
        head_(make_head(plan, features, centre_.size())),
        teacher_(plan, encoder, head_, 0.99),
        frozen_epochs_(plan.count("frozen_epochs", 0, /*least=*/0)),
        centre_momentum_(plan.fraction("centre_momentum", 0.9)),
        temperatures_{plan.positive("teacher_temperature", 0.04),
                      plan.positive("temperature", 0.1)} {}

  Loss loss(const Step& step) override {
    head_[head_.size() - 1].freeze(step.epoch < frozen_epochs_);
    const auto student = step.by_view(head_(step.through(encoder)));
    targets_ = teacher_.embed(step);
    return {losses::dino(targets_, student, centre_, step.group, temperatures_), targets_[0]};
  }

  void after_step(const Step& step) override {
    teacher_.follow(step);
    assign(centre_, losses::moved_centre(centre_, targets_, step.group, centre_momentum_));
  }

 private:
  void declare_parts(nn::Members& members) override {
    members.child("head", head_);
    members.child("teacher", teacher_);
    members.buffer("centre", centre_);
  }

  Tensor centre_;
  nn::Sequential head_;
  Teacher teacher_;
  std::int64_t frozen_epochs_;
  double centre_momentum_;
  losses::DinoOptions temperatures_;
  std::vector<Tensor> targets_;  // of the current step
};

}  // namespace

Recipe dino() { return recipe_for<Dino>({.method = "dino", .epochs = 3, .lr = 1e-3}); }

}  // namespace weft::training::methods
