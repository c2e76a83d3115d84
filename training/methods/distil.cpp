// Feature distillation: from a view of an image, predict the direction of a frozen teacher's
// features.
#include <weft/dist/collectives.h>
#include <weft/losses/similarity.h>

#include "training/methods/built_in.h"

namespace weft::training::methods {
namespace {

class Distil : public Method {
 public:
  explicit Distil(Plan& plan)
      : Method(plan, plan.views({datasets::crop_and_flip({0.85, 1}), 1})),
        head_(plan.mlp(
            features, {plan.count("hidden", 512), plan.teacher_width(), plan.count("layers", 1)})) {
  }

  Loss loss(const Step& step) override {
    // What all images have in common would dominate the cosine, and it tells none of them apart.
    const auto centred = [&](const Tensor& x) { return x - dist::batch_mean(x, step.group); };
    const Tensor predicted = centred(head_(step.through(encoder)));
    // An image that the teacher could not read has a row of zeros, and gets no gradient.
    const Tensor is_known = any(not_equal(step.targets, 0), 1, {.keepdims = true});
    const Tensor targets = where(is_known, centred(step.targets), 0);
    return {1 + losses::negative_cosine(predicted, targets, step.group), predicted};
  }

 private:
  void declare_parts(nn::Members& members) override { members.child("head", head_); }

  nn::Sequential head_;
};

}  // namespace

Recipe distil() {
  Recipe recipe = recipe_for<Distil>({.method = "distil",
                                      .model = "convnet",
                                      .epochs = 7,
                                      .batch = 64,
                                      .lr = 3e-3,
                                      .weight_decay = 0.1});
  recipe.needs_teacher = true;
  return recipe;
}

}  // namespace weft::training::methods
