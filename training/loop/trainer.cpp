#include <weft/autograd/backward.h>
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/autograd/scopes.h>
#include <weft/optim/clipping.h>
#include <weft/training/trainer.h>

#include <cmath>
#include <utility>

#include "autograd/debug/profiler.h"
#include "autograd/distributed/global.h"
#include "autograd/name_mismatch.h"
#include "autograd/random/draws.h"
#include "dist/elastic/membership.h"
#include "dist/group_impl.h"
#include "nn/splits.h"
#include "tensor/fail.h"
#include "tensor/on_exit.h"
#include "training/eval/inference.h"
#include "training/loop/batch_source.h"
#include "training/loop/collapse.h"
#include "training/loop/frozen_teacher.h"
#include "training/loop/resolve_settings.h"
#include "training/loop/step_graph.h"
#include "training/loop/stopwatch.h"
#include "training/loop/worker_states.h"
#include "training/model/build_model.h"

namespace weft::training {
namespace {

Settings for_tensor(Settings settings, const Tensor& images) {
  if (settings.views.empty()) settings.views = "plain";
  if ((images.dtype() != DType::u8 && images.dtype() != DType::f32) || images.ndim() != 4 ||
      images.size() == 0)
    return settings;
  const datasets::PixelStatistics own = datasets::pixel_statistics(images);
  if (settings.mean.empty()) settings.mean = own.mean;
  if (settings.deviation.empty()) settings.deviation = own.deviation;
  return settings;
}

Device encoder_device(const Settings& settings, const datasets::Images& images,
                      const dist::Group& group) {
  if (settings.device) return *settings.device;
  return images.pixels().defined() ? images.pixels().device() : group.device();
}

dist::Share rows_for(const Settings& settings, const dist::Group& group) {
  if (settings.shares.empty()) return group.share(settings.batch);
  return nn::rows_by_shares("Trainer", settings.shares, settings.batch, group);
}

std::optional<dist::Workers> workers_among(const dist::Group& group, const Settings& settings) {
  if (settings.parallel != "diloco") return std::nullopt;
  return dist::Workers(group, settings.worker_ranks);
}

optim::RoundOptions round_options(const Settings& settings, std::int64_t steps,
                                  const Method& method) {
  return {.sync_every = settings.sync_every,
          .steps = steps,
          .fragments = settings.fragments,
          .delay = settings.sync_delay,
          .blend = settings.blend,
          .send_bf16 = settings.sync_bf16,
          .anchor_on_host = settings.anchor_on_host,
          .except = method.kept_by_each_worker()};
}

/// This rank's rows of a tensor that has a row for each of a view's.
Tensor own_rows(const Tensor& x, const Step& step) {
  if (!is_global(step.views[0])) return x;
  const SharedScope scope(layout_of(step.views[0]).group);
  return to_layout(x, layout_of(step.views[0]));
}

}  // namespace

Trainer::Trainer(const Tensor& images, Settings settings, dist::Group group)
    : Trainer(datasets::Images(images), for_tensor(std::move(settings), images), std::move(group)) {
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): each is used twice, so neither can be moved
Trainer::Trainer(const datasets::Images& images, Settings settings, dist::Group group)
    : Trainer(images, settings, group, workers_among(group, settings)) {}

Trainer::Trainer(const dist::Workers& workers, const datasets::Images& images, Settings settings)
    : Trainer(images, std::move(settings), workers.group(), workers) {}

Trainer::Trainer(const datasets::Images& images, Settings settings, dist::Group group,
                 std::optional<dist::Workers> workers)
    : settings_(resolve_settings(std::move(settings), images)),
      workers_(std::move(workers)),
      group_(workers_ ? dist::Group(workers_->group()) : std::move(group)),
      steps_(total_steps(settings_, images.size())),
      rows_(rows_for(settings_, group_)),
      batch_(settings_.batch),
      encoder_device_(encoder_device(settings_, images, group_)),
      device_(settings_.device ? *settings_.device : group_.device()),
      images_(images.pixels().defined() ? datasets::Images(images.pixels().to(device_)) : images),
      statistics_{settings_.mean, settings_.deviation},
      batches_(detail::make_batch_source(images_, settings_, rows_, device_)),
      step_counter_(variable(zeros({}, {DType::f64, device_}), {.trainable = false})) {
  if (!settings_.teacher.empty())
    teacher_ = std::make_shared<detail::FrozenTeacher>(settings_, images_, device_, group_);
  BuiltModel model = build_model(settings_, input_shape(settings_, images_), device_, group_,
                                 teacher_ ? teacher_->width() : 0);
  method_ = std::move(model.method);
  optimization_ = std::move(model.optimization);
  settings_.options = std::move(model.options);
  graph_ = detail::StepGraph::make(settings_, *method_, device_, group_,
                                   {.keeps_images = !detail::needs_loader(images_, settings_),
                                    .has_fixed_groups = optimization_->has_fixed_groups()});
  if (!workers_) return;
  if (settings_.parallel != "diloco")
    fail<InputError>("Trainer: workers are for \"diloco\", and `parallel` is '{}'",
                     settings_.parallel);
  settings_.worker_ranks = settings_.worker_ranks.value_or(group_.size());
  diloco_.emplace(*method_, optimization_->optimizer(), *workers_,
                  round_options(settings_, steps_, *method_),
                  optim::nesterov(settings_.outer_lr, settings_.outer_momentum));
  adopt_membership();
}

Step Trainer::next_step(std::vector<datasets::Unreadable>& unreadable) {
  const Span span("views", Work::task);
  Step step;
  step.group = group_;
  step.seed = settings_.seed;
  step.number = step_ + std::ssize(pending_);
  step.steps = steps_;
  step.epoch = step.number / (images_.size() / settings_.batch);
  if (settings_.micro_batch)
    step.micro_batches_ = {*settings_.micro_batch, settings_.batch_norm == "per-chunk"};
  step.separates_views_ = is_set(settings_, "separate_views");
  detail::RankBatch batch = batches_->batch(step.number, method_->views);
  step.samples_ = batch.samples;
  step.host_samples_ = batch.host_samples;
  step.device_epoch_ = batch.epoch;
  for (std::size_t kind = 0; kind < batch.views.size(); ++kind)
    step.add_views(batch.views[kind], method_->views[kind].count);
  unreadable = std::move(batch.unreadable);
  return step;
}

/// Under DiLoCo, `rows_` are among those of all workers.
dist::Share Trainer::rows_in_group() const { return workers_ ? group_.share(batch_) : rows_; }

/// Every rank knows the others' shares, so nothing is sent.
void Trainer::make_views_global(Step& step) const {
  if (group_.size() == 1) return;
  const SplitLayout layout = SplitLayout::of_counts(
      dist::GroupImpl::of(group_), 0,
      settings_.shares.empty() ? dist::even_shares(batch_, group_.size()) : settings_.shares);
  for (Tensor& view : step.views) view = make_global(view, layout);
  for (auto& [images, views] : step.passes_) images = make_global(images, layout.repeated(views));
  if (step.targets.defined()) step.targets = make_global(step.targets, layout);
}

bool Trainer::is_measured(std::int64_t number) const {
  return number % 10 == 0 || number + 1 == steps_;
}

/// Returns the loss, the gradient's norm, and at some steps `measure_embeddings`' results.
Tensor Trainer::compute_step(StepTimes& times, std::vector<datasets::Unreadable>& unreadable) {
  const bool is_mixed = settings_.dtype == DType::bf16;
  const MixedPrecision precision(is_mixed);
  const Scoped random(context().random, RandomSequence{method_seed_, method_drawn_});
  const OnExit keep_sequence([this] {
    method_seed_ = context().random->seed;
    method_drawn_ = context().random->drawn;
  });
  Stopwatch watch;
  Step step = next_step(unreadable);
  times.views = watch.lap();
  if (teacher_) step.targets = teacher_->targets(step, step.host_samples_);
  dist::Share rows = rows_;
  if (dynamic_cast<GlobalMethod*>(method_.get()) != nullptr) {
    make_views_global(step);
    rows.begin -= rows_in_group().begin;
    rows.end = rows.begin + batch_;
  }
  const Loss loss = [&] {
    const SampleScope samples(
        {step.seed, step.number, rows.begin, rows.end, std::ssize(step.views)});
    const auto [value, embeddings] = method_->loss(step);
    return Loss{optimization_->scaled(value), embeddings};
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

  // 0 times a number that is not finite is NaN, and a NaN learning rate skips the update.
  const Tensor now = step_counter_ + sum(0 * (is_mixed ? slice(numbers, 0, 0, 1) : numbers));
  optimization_->step(gradients, step.number, now);
  assign(step_counter_, now + 1);

  const NoGrad no_grad;
  method_->after_step(step);
  if (is_measured(step.number) && loss.embeddings.defined())
    numbers = cat(
        {numbers, measure_embeddings(own_rows(loss.embeddings, step), rows_in_group(), group_)});
  times.update = watch.lap();
  return numbers;
}

Trainer::PendingStep Trainer::queue_step(bool ends_run) {
  StepTimes times;
  std::vector<datasets::Unreadable> unreadable;
  const auto compute = [&] { return compute_step(times, unreadable); };
  const std::int64_t number = step_ + std::ssize(pending_);
  // An epoch's first step uploads its order. A run's last one leaves the optimizer with its
  // learning rate, for a checkpoint.
  const bool is_usual =
      !is_measured(number) && !ends_run && number % (images_.size() / settings_.batch) != 0;
  const Tensor numbers = graph_ ? graph_->take(compute, is_usual) : compute();
  if (graph_) batches_->note_replay(number);
  return {Readback(numbers), times, std::move(unreadable)};
}

StepReport Trainer::finish_step() {
  const std::vector<double> numbers = pending_.front().numbers.get().to_vector<double>();
  const std::int64_t epoch = step_ / (images_.size() / settings_.batch);
  constexpr std::int64_t most_skips_in_a_row = 100;
  const bool is_finite = std::isfinite(numbers[1]);
  StepReport report{step_ + 1, epoch + 1, numbers[0], numbers[1], optimization_->lr(step_),
                    !is_finite};
  if (numbers.size() > 2) report.embeddings = health_from(numbers[2], numbers[3], batch_);
  skips_in_a_row_ = is_finite ? 0 : skips_in_a_row_ + 1;
  const bool may_continue =
      settings_.dtype == DType::bf16 ? skips_in_a_row_ < most_skips_in_a_row : is_finite;
  const bool has_diverged = !std::isfinite(report.loss) || !may_continue;
  if (has_diverged && !diloco_) {
    fail<Diverged>(
        "training diverged at step {}: the loss is {} and the gradient's norm is {}; try a --lr "
        "below {}",
        report.step, report.loss, report.grad_norm, settings_.lr);
  }
  if (has_diverged) diloco_->leave_out();
  is_left_out_ |= has_diverged;
  report.skipped |= is_left_out_;
  report.times = pending_.front().times;
  report.unreadable = std::move(pending_.front().unreadable);
  pending_.pop_front();
  // A clone is not sharded, so after the last step one rank can use the encoder alone.
  if (++step_ == steps_ && settings_.parallel == "shard")
    unsharded_ = saved_encoder(*method_).clone();
  return report;
}

/// Runs DiLoCo's outer step, if one is due. Returns false if this worker has caught up with the
/// others instead, and so is at another step.
bool Trainer::synchronize_workers() try {
  if (!diloco_ || diloco_->steps_done() == step_) return true;
  const bool is_round = diloco_->steps_alone() == 1;
  for (optim::Round& round : diloco_->advance(static_cast<double>(rows_.size())))
    rounds_.push_back(std::move(round));
  const std::int64_t own = step_;
  if (is_round) adopt_membership();
  return step_ == own;
} catch (const optim::AllDiverged& error) {
  fail<Diverged>("training diverged: {}; try a --lr below {}", error.what(), settings_.lr);
}

/// A round may change the number of workers, and so this rank's rows.
void Trainer::adopt_membership() {
  check_batch_for(settings_, workers_->count());
  const dist::Share rows = workers_->share(settings_.batch);
  if (rows.begin != rows_.begin || rows.end != rows_.end)
    batches_ = detail::make_batch_source(images_, settings_, rows, device_);
  rows_ = rows;
  batch_ = dist::even_shares(settings_.batch, workers_->count())[workers_->place()];
  if (std::exchange(is_left_out_, false)) skips_in_a_row_ = 0;
  continue_from(diloco_->steps_done());
}

void Trainer::continue_from(std::int64_t step) {
  step_ = step;
  pending_.clear();
  if (graph_) graph_->forget();
  assign(step_counter_, tensor<double>({static_cast<double>(step_)}, {}));
  unsharded_.reset();
  if (is_done() && is_sharded(settings_)) unsharded_ = saved_encoder(*method_).clone();
}

std::int64_t Trainer::steps_alone() const {
  return diloco_ ? diloco_->steps_alone() : steps_ - step_;
}

void Trainer::run(std::int64_t steps, const std::function<void(const StepReport&)>& report) {
  if (is_done() && steps > 0) fail("Trainer: all {} steps are done", steps_);
  if (steps < 0 || steps > steps_ - step_)
    fail("Trainer: cannot take {} steps, with {} left", steps, steps_ - step_);
  // The host runs ahead by a fixed number of steps, so that all ranks have made the same calls when
  // they learn of a divergence.
  const std::int64_t lead = device_.is_cpu() ? 0 : 2;
  rounds_.clear();
  for (const std::int64_t end = step_ + steps; synchronize_workers() && step_ < end;) {
    const std::int64_t last = std::min({end, step_ + steps_alone(), step_ + lead + 1});
    for (std::int64_t next = step_ + std::ssize(pending_); next < last; ++next)
      pending_.push_back(queue_step(next + 1 == end));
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

// The schedule, the order of the images and weft's own randomness follow from the step's number.
// Two random sequences are saved, because a user's method and the program may both call `rand`.
io::Checkpoint Trainer::checkpoint() const {
  if (!pending_.empty())
    fail("Trainer: a step is in progress; take a checkpoint between calls of run");
  if (graph_) graph_->forget();  // the checkpoint shares the optimizer's state
  const auto number = [](std::int64_t value) { return tensor<std::int64_t>({value}, {}); };
  const auto [seed, drawn] = random_sequence();
  const NamedTensors own{{"skips_in_a_row", number(skips_in_a_row_)},
                         {"random_seed", number(seed)},
                         {"random_drawn", number(drawn)},
                         {"method_seed", number(method_seed_)},
                         {"method_drawn", number(method_drawn_)}};
  if (diloco_) {
    std::vector<NamedTensors> states;
    for (auto& [place, state] : dist::Membership::of(*workers_).collect(diloco_->state_dict()))
      states.push_back(std::move(state));
    io::Checkpoint checkpoint = checkpoint_of(states);
    checkpoint.parts["trainer"] = own;
    return checkpoint;
  }
  const NamedTensors state = method_->state_dict();
  NamedTensors weights;
  for (const auto& [name, parameter] : method_->named_parameters())
    weights.add(name, state.at(name));
  check_finite("method", weights);
  return {step_,
          {{"method", state},
           {"optimizer", optimization_->optimizer().state_dict()},
           {"trainer", own}}};
}

void Trainer::resume(const io::Checkpoint& checkpoint) {
  for (const char* part : {"method", "optimizer", "trainer"}) {
    if (!diloco_ && !checkpoint.parts.contains(part))
      fail<InputError>("Trainer: the checkpoint has no part '{}', so no trainer {}made it", part,
                       checkpoint.parts.contains("outer") ? "without DiLoCo " : "");
  }
  if (checkpoint.step < 0 || checkpoint.step > steps_)
    fail<InputError>("Trainer: the checkpoint is of step {}, and this run has {}", checkpoint.step,
                     steps_);
  std::int64_t skips = 0;
  RandomSequence random = random_sequence();
  RandomSequence of_method{method_seed_, method_drawn_};
  if (const auto own = checkpoint.parts.find("trainer"); own != checkpoint.parts.end()) {
    const auto number = [&](const char* name) { return own->second.at(name).item<std::int64_t>(); };
    skips = number("skips_in_a_row");
    const auto sequence = [&](const char* seed, const char* drawn) {
      return RandomSequence{static_cast<std::uint64_t>(number(seed)),
                            static_cast<std::uint64_t>(number(drawn))};
    };
    random = sequence("random_seed", "random_drawn");
    // In a checkpoint of weft 0.4 the method has drawn from the program's sequence.
    of_method =
        own->second.contains("method_seed") ? sequence("method_seed", "method_drawn") : random;
  }
  if (diloco_) {
    const std::vector<NamedTensors> states = states_in(checkpoint);
    NamedTensors own;
    for (const auto& [name, value] : states[workers_->place() % states.size()]) {
      // A worker that starts from a copy has seen none of that copy's samples.
      const bool is_copied_count =
          workers_->place() >= std::ssize(states) && (name == "samples" || name == "round.samples");
      own.add(name, is_copied_count ? zeros_like(value) : value);
    }
    diloco_->load_state_dict(own);
    adopt_membership();
  } else {
    Differences(method_->state_dict(), checkpoint.parts.at("method")).refuse("Trainer::resume");
    optimization_->optimizer().load_state_dict(checkpoint.parts.at("optimizer"));
    method_->load_state_dict(checkpoint.parts.at("method"));
    continue_from(checkpoint.step);
  }
  skips_in_a_row_ = skips;
  replace_sequence(random);
  method_seed_ = of_method.seed;
  method_drawn_ = of_method.drawn;
}

nn::Sequential Trainer::encoder() const {
  nn::Sequential encoder =
      with_recomputed_statistics(unsharded_ ? *unsharded_ : saved_encoder(*method_), images_,
                                 input_shape(settings_, images_), statistics_);
  if (is_set(settings_, "save_teacher")) encoder.freeze(false);
  check_finite("encoder", encoder.state_dict());
  encoder.to(encoder_device_);
  return encoder;
}

}  // namespace weft::training
