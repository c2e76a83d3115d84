// DINO (Caron et al., 2021): each view should predict the teacher's centred and sharpened
// distribution over prototypes for a global view.
#include <weft/losses/clustering.h>

#include "training/methods/built_in.h"
#include "training/methods/parts.h"

namespace weft::training::methods {
namespace {

class Dino : public Method {
 public:
  explicit Dino(Plan& plan)
      : Method(plan, plan.multi_crop()),
        centre_(variable(zeros({plan.count("prototypes", 512)}), {.trainable = false})),
        head_(dino_head(plan, features, centre_.size(), {.width = 128})),
        teacher_(plan, encoder, head_, 0.99),
        frozen_epochs_(plan.count("frozen_epochs", 0, /*least=*/0)),
        centre_momentum_(plan.fraction("centre_momentum", 0.9)),
        temperature_(plan.positive("temperature", 0.1)),
        teacher_temperature_(plan, "teacher_temperature", 0.04) {}

  Loss loss(const Step& step) override {
    prototypes_of(head_).freeze(step.epoch < frozen_epochs_);
    const auto student = step.embed(encoder, head_);
    targets_ = teacher_.embed(step);
    return {losses::dino(targets_, student, centre_, step.group,
                         {teacher_temperature_.at(step), temperature_}),
            targets_[0]};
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
  double temperature_;
  WarmedTemperature teacher_temperature_;
  std::vector<Tensor> targets_;  // of the current step
};

}  // namespace

Recipe dino() { return recipe_for<Dino>({.method = "dino", .epochs = 3, .lr = 1e-3}); }

}  // namespace weft::training::methods
