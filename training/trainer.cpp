#include <weft/autograd/backward.h>
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/autograd/scopes.h>
#include <weft/optim/clipping.h>
#include <weft/training/trainer.h>

#include <cmath>
#include <utility>

#include "autograd/layouts.h"
#include "autograd/seed_scope.h"
#include "tensor/fail.h"
#include "training/collapse.h"
#include "training/feed.h"
#include "training/recipe.h"
#include "training/stopwatch.h"

namespace weft::training {
namespace {

Settings for_tensor(Settings settings, const Tensor& images) {
  if (settings.views.empty()) settings.views = "plain";
  if (images.dtype() != DType::u8 || images.ndim() != 4 || images.size() == 0) return settings;
  const datasets::PixelStatistics own = datasets::pixel_statistics(images);
  if (settings.mean.empty()) settings.mean = own.mean;
  if (settings.deviation.empty()) settings.deviation = own.deviation;
  return settings;
}

Device home_of(const Settings& settings, const datasets::Images& images, const dist::Group& group) {
  if (settings.device) return *settings.device;
  return images.pixels().defined() ? images.pixels().device() : group.device();
}

}  // namespace

Trainer::Trainer(const Tensor& images, Settings settings, dist::Group group)
    : Trainer(datasets::Images(images), for_tensor(std::move(settings), images), std::move(group)) {
}

Trainer::Trainer(const datasets::Images& images, Settings settings, dist::Group group)
    : settings_(settled(std::move(settings), images)),
      group_(std::move(group)),
      steps_(steps_of(settings_, images.size())),
      rows_(rows_for(settings_, group_)),
      home_(home_of(settings_, images, group_)),
      device_(settings_.device ? *settings_.device : group_.device()),
      images_(images.pixels().defined() ? datasets::Images(images.pixels().to(device_)) : images),
      statistics_{settings_.mean, settings_.deviation},
      schedule_{.lr = settings_.lr,
                .steps = steps_,
                .warmup_steps =
                    static_cast<std::int64_t>(settings_.warmup * static_cast<double>(steps_))},
      feed_(make_feed(images_, settings_, rows_, device_)),
      clock_(variable(zeros({}, {DType::f64, device_}), {.trainable = false})) {
  Start start = start_of(settings_, shape_of(settings_, images_), device_, group_);
  method_ = std::move(start.method);
  optimizer_ = std::move(start.optimizer);
  settings_.options = std::move(start.options);
}

Step Trainer::next_step(std::vector<datasets::Unreadable>& unreadable) {
  Step step;
  step.group = group_;
  step.seed = settings_.seed;
  step.number = step_ + std::ssize(started_);
  step.steps = steps_;
  step.epoch = step.number / (images_.size() / settings_.batch);
  if (settings_.micro_batch)
    step.micro_batches_ = {*settings_.micro_batch, settings_.batch_norm == "per-chunk"};
  Portion portion = feed_->portion(step.number, method_->views);
  step.samples_ = portion.samples;
  step.device_epoch_ = portion.epoch;
  for (std::size_t kind = 0; kind < portion.views.size(); ++kind)
    step.add_views(portion.views[kind], method_->views[kind].count);
  unreadable = std::move(portion.unreadable);
  return step;
}

/// Its numbers are the loss, the gradient's norm, and at some steps the embeddings' measures.
Trainer::Started Trainer::queue_step() {
  const bool is_mixed = settings_.dtype == DType::bf16;
  const MixedPrecision precision(is_mixed);
  Stopwatch watch;
  StepTimes times;
  std::vector<datasets::Unreadable> unreadable;
  const Step step = next_step(unreadable);
  times.views = watch.lap();
  const Loss loss = [&] {
    const SampleScope samples(
        {step.seed, step.number, rows_.begin, rows_.end, std::ssize(step.views)});
    return method_->loss(step);
  }();
  times.forward = watch.lap();
  const Gradients gradients = backward(loss.value);
  times.backward = watch.lap();
  if (step.number == 0 && gradients.only(method_->parameters()).size() != gradients.size())
    fail(
        "Trainer: the loss of '{}' uses a variable that would never be trained; list it in "
        "declare_parts",
        settings_.method);
  Tensor numbers =
      cat({flatten(detach(loss.value).to(DType::f64)), flatten(optim::global_norm(gradients))});

  // 0 times a number that is not finite is NaN, and at that rate the optimizer changes nothing.
  const Tensor now = clock_ + sum(0 * (is_mixed ? slice(numbers, 0, 0, 1) : numbers));
  optimizer_->set_device_lr(schedule_.at(now));
  optimizer_->step(settings_.clip ? optim::clip_by_norm(gradients, *settings_.clip) : gradients);
  assign(clock_, now + 1);

  const NoGrad no_grad;
  method_->after_step(step);
  const bool is_measured = step.number % 10 == 0 || step.number + 1 == steps_;
  if (is_measured && loss.embeddings.defined())
    numbers = cat({numbers, measure_embeddings(loss.embeddings, rows_, group_)});
  times.update = watch.lap();
  return {Readback(numbers), times, std::move(unreadable)};
}

StepReport Trainer::finish_step() {
  const std::vector<double> numbers = started_.front().numbers.get().to_vector<double>();
  const std::int64_t epoch = step_ / (images_.size() / settings_.batch);
  constexpr std::int64_t most_skips_in_a_row = 100;
  const bool is_sound = std::isfinite(numbers[1]);
  StepReport report{step_ + 1, epoch + 1, numbers[0], numbers[1], schedule_(step_), !is_sound};
  if (numbers.size() > 2) report.embeddings = health_from(numbers[2], numbers[3], settings_.batch);
  skips_in_a_row_ = is_sound ? 0 : skips_in_a_row_ + 1;
  const bool goes_on =
      settings_.dtype == DType::bf16 ? skips_in_a_row_ < most_skips_in_a_row : is_sound;
  if (!std::isfinite(report.loss) || !goes_on) {
    fail<Diverged>(
        "training diverged at step {}: the loss is {} and the gradient's norm is {}; try a --lr "
        "below {}",
        report.step, report.loss, report.grad_norm, settings_.lr);
  }
  report.times = started_.front().times;
  report.unreadable = std::move(started_.front().unreadable);
  started_.pop_front();
  // A clone is whole, so after the last step one rank can go on alone.
  if (++step_ == steps_ && settings_.parallel == "shard") whole_ = method_->encoder.clone();
  return report;
}

void Trainer::run(std::int64_t steps, const std::function<void(const StepReport&)>& report) {
  if (is_done() && steps > 0) fail("Trainer: all {} steps are done", steps_);
  if (steps < 0 || steps > steps_ - step_)
    fail("Trainer: cannot take {} steps, with {} left", steps, steps_ - step_);
  // The lead is fixed, so that all ranks have made the same calls when they learn of a divergence.
  const std::int64_t lead = device_.is_cpu() ? 0 : 2;
  for (const std::int64_t end = step_ + steps; step_ < end;) {
    for (std::int64_t next = step_ + std::ssize(started_); next < end && next <= step_ + lead;
         ++next)
      started_.push_back(queue_step());
    const StepReport finished = finish_step();
    if (report) report(finished);
  }
}

StepReport Trainer::step() {
  StepReport only{};
  run(1, [&](const StepReport& report) { only = report; });
  return only;
}

void Trainer::check_finite(const char* owner, const NamedTensors& state) const {
  for (const auto& [name, value] : state) {
    if (std::isfinite(sum(value).item<double>())) continue;
    fail<Diverged>("training diverged at step {}: the {}'s {} is not finite; try a --lr below {}",
                   step_, owner, name, settings_.lr);
  }
}

// The schedule, the order of the images and weft's own randomness follow from the step's number. A
// program's method may also call `rand`.
io::Checkpoint Trainer::checkpoint() const {
  if (!started_.empty())
    fail("Trainer: a step is under way; take a checkpoint between calls of run");
  const NamedTensors state = method_->state_dict();
  NamedTensors weights;
  for (const auto& [name, parameter] : method_->named_parameters())
    weights.add(name, state.at(name));
  check_finite("method", weights);
  const auto number = [](auto value) {
    return tensor<std::int64_t>({static_cast<std::int64_t>(value)}, {});
  };
  const auto [seed, drawn] = random_sequence();
  const NamedTensors own{{"skips_in_a_row", number(skips_in_a_row_)},
                         {"random_seed", number(seed)},
                         {"random_drawn", number(drawn)}};
  return {step_, {{"method", state}, {"optimizer", optimizer_->state_dict()}, {"trainer", own}}};
}

void Trainer::resume(const io::Checkpoint& checkpoint) {
  for (const char* part : {"method", "optimizer", "trainer"}) {
    if (!checkpoint.parts.contains(part))
      fail<InputError>("Trainer: the checkpoint has no part '{}', so no trainer made it", part);
  }
  if (checkpoint.step < 0 || checkpoint.step > steps_)
    fail<InputError>("Trainer: the checkpoint is of step {}, and this run has {}", checkpoint.step,
                     steps_);
  const auto number = [&](const char* name) {
    return checkpoint.parts.at("trainer").at(name).item<std::int64_t>();
  };
  const std::int64_t skips = number("skips_in_a_row");
  const RandomSequence random{static_cast<std::uint64_t>(number("random_seed")),
                              static_cast<std::uint64_t>(number("random_drawn"))};
  Differences(method_->state_dict(), checkpoint.parts.at("method")).refuse("Trainer::resume");
  optimizer_->load_state_dict(checkpoint.parts.at("optimizer"));
  method_->load_state_dict(checkpoint.parts.at("method"));
  skips_in_a_row_ = skips;
  replace_sequence(random);
  step_ = checkpoint.step;
  started_.clear();
  assign(clock_, tensor<double>({static_cast<double>(step_)}, {}));
  whole_.reset();
  if (is_done() && settings_.parallel == "shard") whole_ = method_->encoder.clone();
}

nn::Sequential Trainer::encoder() const {
  nn::Sequential encoder = calibrated(whole_ ? *whole_ : method_->encoder, images_,
                                      shape_of(settings_, images_), statistics_);
  check_finite("encoder", encoder.state_dict());
  encoder.to(home_);
  return encoder;
}

}  // namespace weft::training
