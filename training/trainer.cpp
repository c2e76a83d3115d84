#include <weft/autograd/backward.h>
#include <weft/autograd/ops.h>
#include <weft/datasets/dataset.h>
#include <weft/losses/barlow_twins.h>
#include <weft/optim/clipping.h>
#include <weft/optim/schedules.h>
#include <weft/training/trainer.h>

#include <cmath>

#include "tensor/fail.h"
#include "training/recipe.h"

namespace weft::training {

Trainer::Trainer(const Tensor& images, Settings settings, dist::Group group)
    : settings_(std::move(settings)),
      group_(std::move(group)),
      steps_(check_settings(settings_, images)),
      images_(images.to(settings_.device.value_or(group_.device()))),
      augmentation_{.statistics = datasets::pixel_statistics(images)},
      model_(initial_model(settings_, images_)),
      optimizer_(model_.parameters(), {.lr = settings_.lr, .weight_decay = 0.2}) {
  model_.replicate(group_);
  std::vector<Tensor> vectors = model_.parameters();
  std::erase_if(vectors, [](const Tensor& parameter) { return parameter.ndim() > 1; });
  optimizer_.add_group(vectors, {.weight_decay = 0});
}

StepReport Trainer::step() {
  if (is_done()) fail("Trainer: all {} steps are done", steps_);
  const std::int64_t steps_per_epoch = images_.shape()[0] / settings_.batch;
  const std::int64_t epoch = step_ / steps_per_epoch;
  const std::int64_t first = step_ % steps_per_epoch * settings_.batch;
  if (first == 0) {
    order_ = {};  // so that the new order can have its memory
    order_ = datasets::shuffled(images_.shape()[0], settings_.seed, epoch).to(images_.device());
  }
  const dist::Share share = group_.share(settings_.batch);
  const Tensor samples = slice(order_, 0, first + share.begin, first + share.end);

  // Both views go through one forward pass. The projector is narrow, so λ is five times the usual.
  const Tensor views =
      datasets::augment(images_, samples, augmentation_, {.seed = settings_.seed, .epoch = epoch});
  const Tensor z = model_(views.to(settings_.dtype));
  const std::int64_t n = share.size();
  const Tensor loss =
      losses::barlow_twins(slice(z, 0, 0, n), slice(z, 0, n, 2 * n), group_, {.lambda = 0.025});
  const Gradients gradients = backward(loss);

  const optim::WarmupCosine schedule{
      .lr = settings_.lr, .steps = steps_, .warmup_steps = steps_ / 20};
  const StepReport report{step_ + 1, epoch + 1, loss.item<double>(),
                          optim::global_norm(gradients).item<double>(), schedule(step_)};
  if (!std::isfinite(report.loss) || !std::isfinite(report.grad_norm)) {
    fail<Diverged>(
        "training diverged at step {}: the loss is {} and the gradient's norm is {}; try a --lr "
        "below {}",
        report.step, report.loss, report.grad_norm, settings_.lr);
  }
  optimizer_.set_lr(report.lr);
  optimizer_.step(gradients);
  ++step_;
  return report;
}

nn::Sequential Trainer::encoder() const {
  nn::Sequential encoder = calibrated_encoder(model_, images_, statistics());
  for (const auto& [name, value] : encoder.state_dict()) {
    if (std::isfinite(sum(value).item<double>())) continue;
    fail<Diverged>(
        "training diverged at step {}: the encoder's {} is not finite; try a --lr below {}", step_,
        name, settings_.lr);
  }
  return encoder;
}

}  // namespace weft::training
