#include "optim/diloco/rounds.h"

#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/autograd/scopes.h>
#include <weft/dist/collectives.h>

#include <cmath>

#include "autograd/engine/gradient_table.h"
#include "autograd/engine/variable.h"
#include "dist/group_impl.h"
#include "tensor/fail.h"

namespace weft::detail {

using optim::Round;
using optim::RoundOptions;

namespace {

const RoundOptions& checked(const RoundOptions& options) {
  const auto check = [](const char* name, auto value, decltype(value) low, decltype(value) high) {
    if (!(value >= low && value <= high))
      fail<InputError>("rounds: {} must be from {} to {}, got {}", name, low, high, value);
  };
  check("sync_every", options.sync_every, 1, 1'000'000'000);
  check("steps", options.steps.value_or(1), 1, INT64_MAX / 2);
  check("fragments", options.fragments, 1, options.sync_every);
  check("delay", options.delay, 0, options.sync_every / options.fragments);
  check("blend", options.blend.value_or(0), 0, 1);
  return options;
}

double blend_of(const RoundOptions& options) {
  return options.blend.value_or(options.delay > 0 ? 0.5 : 0);
}

bool are_finite(const NamedTensors& tensors) {
  return std::ranges::all_of(tensors, [](const auto& entry) {
    return !is_floating(entry.second.dtype()) || all(is_finite(entry.second)).template item<bool>();
  });
}

/// The outer group's weighted mean. The pseudo-gradients become a `Gradients` of variables that
/// exist only for this, so the reducer can neither read nor write anything of the model's.
NamedTensors mean_over(const std::shared_ptr<GroupImpl>& outer_group, const NamedTensors& own,
                       double samples) {
  if (!outer_group) return own;
  std::vector<NamedTensors::Entry> proxies(own.begin(), own.end());
  std::ranges::stable_sort(proxies, {}, [](const auto& entry) { return entry.second.dtype(); });
  GradientTable local;
  local.count = samples;
  outer_group->forget_slots();
  for (auto& [name, proxy] : proxies) {
    const Tensor value = std::exchange(proxy, variable(proxy, {.trainable = false}));
    const std::shared_ptr<Record>& leaf = TensorImpl::of(proxy).record;
    leaf->variable->placement = outer_group->add(leaf);
    local.put({TensorImpl::of(proxy).record, value, /*is_local=*/true, {}});
  }
  const Gradients reduced = reduce(GradientTable::make(std::move(local)));
  NamedTensors means;
  for (const auto& [name, proxy] : proxies) means.add(name, reduced[proxy] / outer_group->size());
  return means;
}

/// A round's ops are not recorded, and run in full precision.
struct RoundScope {
  NoGrad no_grad;
  MixedPrecision in_full{false};
  AnomalyCheck unchecked{false};
};

double seconds_since(dist::Clock::time_point start) {
  return dist::seconds_in(dist::Clock::now() - start);
}

}  // namespace

Rounds::Rounds(const NamedTensors& variables, optim::Optimizer& inner, dist::Workers workers,
               const RoundOptions& options, const optim::OuterOptimizer& outer)
    : inner_(inner),
      workers_(std::move(workers)),
      membership_(Membership::of(workers_)),
      options_(checked(options)),
      outer_model_(variables, workers_.group(), options, outer),
      samples_(options.fragments) {
  if (membership_.is_taken)
    fail("rounds: another optimizer has these workers; give all the variables to one");
  const RoundScope scope;
  join();
  run_due_rounds();
  membership_.is_taken = true;
}

Rounds::~Rounds() {
  membership_.is_taken = false;
  // A pending round is finished so that it does not hold up the others, unless this worker fails.
  if (pending_ && std::uncaught_exceptions() > 0) membership_.disconnect();
}

// The schedule. Of P fragments, number p is due (p + 1) / P of the way through each period.

std::optional<std::int64_t> Rounds::fragment_due(std::int64_t step) const {
  const std::int64_t period = options_.sync_every;
  const std::int64_t offset = (step - 1) % period + 1;
  const std::int64_t turn = (offset * options_.fragments + period - 1) / period;
  return turn * period / options_.fragments == offset ? std::optional(turn - 1) : std::nullopt;
}

std::optional<std::int64_t> Rounds::fragment_sent(const dist::RoundRequest& request) const {
  return request.is_last ? std::nullopt : fragment_due(request.step);
}

std::int64_t Rounds::finishing_step() const {
  return std::min(pending_->request.step + options_.delay, options_.steps.value_or(INT64_MAX));
}

std::int64_t Rounds::steps_alone() const {
  if (pending_) return finishing_step() - step_;
  const std::int64_t period = options_.sync_every;
  const std::int64_t offset = step_ % period;
  const std::int64_t turn = ((offset + 1) * options_.fragments + period - 1) / period;
  return std::min(turn * period / options_.fragments - offset,
                  options_.steps.value_or(INT64_MAX) - step_);
}

void Rounds::check_step(double samples) const {
  if (!(samples >= 0) || !std::isfinite(samples))
    fail("rounds: a step's samples must be finite and not negative, got {}", samples);
  if (options_.steps && step_ >= *options_.steps) fail("rounds: all {} steps are done", step_);
}

std::vector<Round> Rounds::advance(double samples) {
  check_step(samples);
  ++step_;
  for (double& count : samples_) count += samples;
  const RoundScope scope;
  run_due_rounds();
  return std::exchange(ended_, {});
}

/// Does all that is due after this step. That follows from the state alone, since `finish_round`
/// may replace the state with another worker's.
void Rounds::run_due_rounds() {
  while (true) {
    if (pending_ && step_ >= finishing_step()) {
      finish_round();
    } else if (!pending_ && last_started_ < step_ &&
               (fragment_due(step_) || step_ == options_.steps)) {
      start_round();
    } else {
      return;
    }
  }
}

// The transaction.

void Rounds::start_round() {
  const Span span("pseudo-gradients", Work::task);
  const auto start = dist::Clock::now();
  dist::RoundRequest request{.rounds = rounds_, .step = step_, .is_last = step_ == options_.steps};
  const std::int64_t due = fragment_due(step_).value_or(options_.fragments - 1);
  NamedTensors own = outer_model_.pseudo_gradients(fragment_sent(request));
  const Tensor summary = tensor<double>(
      {std::exchange(samples_[due], 0.0), is_left_out_ || !are_finite(own) ? 1.0 : 0.0});
  const auto all = dist::all_reduce(summary, workers_.group()).to_vector<double>();
  request.is_valid = all[1] == 0;
  request.samples = request.is_valid ? all[0] : 0;
  if (!request.is_valid) {  // NaN would survive a weight of 0
    NamedTensors zeroed;
    for (const auto& [name, value] : own) zeroed.add(name, zeros(value.shape(), like(value)));
    own = std::move(zeroed);
  }
  last_started_ = step_;
  pending_ = std::make_unique<PendingRound>(PendingRound{request, std::move(own)});
  launch();
  pending_->seconds_waited = seconds_since(start);
}

void Rounds::launch() {
  pending_->outcome =
      std::async(std::launch::async,
                 [&membership = membership_, request = pending_->request, own = pending_->own] {
                   Outcome outcome;
                   outcome.decision = membership.round(request, [&](const auto& outer_group) {
                     outcome.means = mean_over(outer_group, own, request.samples);
                   });
                   return outcome;
                 });
}

void Rounds::finish_round() {
  const Span span("round", Work::task);
  const auto start = dist::Clock::now();
  std::unique_ptr<PendingRound> pending = std::move(pending_);
  Outcome outcome = pending->outcome.get();
  membership_.synchronize(outcome.decision);
  pending->seconds_waited += seconds_since(start);
  pending->bytes_sent += outcome.decision.bytes_sent;
  switch (outcome.decision.kind) {
    case dist::CommitDecision::fenced: return join();
    case dist::CommitDecision::postponed:
      pending_ = std::move(pending);
      if (outcome.decision.must_send_state) membership_.send_state(state_dict());
      return launch();
    case dist::CommitDecision::committed:
      commit(*pending, outcome);
      if (outcome.decision.must_send_state) membership_.send_state(state_dict());
  }
}

void Rounds::commit(const PendingRound& pending, const Outcome& outcome) {
  Round round{++rounds_, pending.request.step, {}, {}, pending.bytes_sent, pending.seconds_waited};
  double samples = 0;
  for (const auto& [worker, request] : outcome.decision.requests) {
    round.members.push_back(worker);
    if (!request.is_valid) round.left_out.push_back(worker);
    samples += request.samples;
  }
  if (round.left_out == round.members) {
    fail<optim::AllDiverged>("no worker's values are finite in round {}, after step {}",
                             round.number, round.step);
  }
  if (samples > 0) outer_model_.step(outcome.means, fragment_due(round.step));
  outer_model_.pull_weights(pending.own, pending.request.is_last ? 0 : blend_of(options_));
  if (!pending.request.is_valid) reset_to_outer();
  ended_.push_back(std::move(round));
}

void Rounds::reset_to_outer() {
  outer_model_.reset_to_outer();
  std::ranges::fill(samples_, 0);
  is_left_out_ = false;
  const NamedTensors state = inner_.state_dict();
  if (are_finite(state)) return;
  // A learning rate of NaN only stops the optimizer. If moments are reset, so is the step count.
  const bool resets_moments = std::ranges::any_of(state, [](const NamedTensors::Entry& entry) {
    return entry.first != "lr" && !are_finite({entry});
  });
  NamedTensors repaired;
  for (const auto& [name, value] : state) {
    const bool is_zeroed = name == "lr"
                               ? !are_finite({{name, value}})
                               : resets_moments && (is_floating(value.dtype()) || name == "steps");
    repaired.add(name, is_zeroed ? zeros(value.shape(), like(value)) : value);
  }
  inner_.load_state_dict(repaired);
}

void Rounds::join() {
  const std::string signature = fmt::format(
      "{}, for {} steps, with sync_every {}, fragments {}, delay {} and blend {}",
      outer_model_.describe(), options_.steps ? std::to_string(*options_.steps) : "any number of",
      options_.sync_every, options_.fragments, options_.delay, blend_of(options_));
  const dist::JoinReply reply = membership_.join({signature, rounds_});
  reply.state ? restore(*reply.state, reply.is_copy) : membership_.send_state(state_dict());
}

}  // namespace weft::detail
