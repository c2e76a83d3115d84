#include "optim/diloco/rounds.h"

#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/autograd/scopes.h>
#include <weft/dist/collectives.h>

#include <cmath>

#include "autograd/engine/gradient_table.h"
#include "dist/grad_sync/group_impl.h"

namespace weft::optim {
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

/// The lane's weighted mean. The pseudo-gradients become a `Gradients` of variables that exist only
/// for this, so the reducer can neither read nor write anything of the model's.
NamedTensors mean_over(const std::shared_ptr<dist::GroupImpl>& lane, const NamedTensors& own,
                       double samples) {
  if (!lane) return own;
  std::vector<NamedTensors::Entry> carriers(own.begin(), own.end());
  std::ranges::stable_sort(carriers, {}, [](const auto& entry) { return entry.second.dtype(); });
  GradientTable local;
  local.count = samples;
  lane->forget_slots();
  for (auto& [name, carrier] : carriers) {
    const Tensor value = std::exchange(carrier, variable(carrier, {.trainable = false}));
    lane->add(TensorImpl::of(carrier).record);
    local.put({TensorImpl::of(carrier).record, value, /*is_local=*/true, {}});
  }
  const Gradients reduced = reduce(GradientTable::make(std::move(local)));
  NamedTensors means;
  for (const auto& [name, carrier] : carriers) means.add(name, reduced[carrier]);
  return means;
}

/// A round's ops are on no tape, and in full precision.
struct Plainly {
  NoGrad no_grad;
  MixedPrecision in_full{false};
  AnomalyCheck unchecked{false};
};

double seconds_since(dist::Clock::time_point start) {
  return dist::seconds_in(dist::Clock::now() - start);
}

}  // namespace

Rounds::Rounds(const NamedTensors& variables, Optimizer& inner, dist::Workers workers,
               const RoundOptions& options, const OuterOptimizer& outer)
    : inner_(inner),
      workers_(std::move(workers)),
      assembly_(dist::Membership::of(workers_)),
      options_(checked(options)),
      anchor_(variables, workers_.group(), options, outer),
      samples_(options.fragments) {
  if (assembly_.is_taken)
    fail("rounds: another optimizer has these workers; give all the variables to one");
  const Plainly plainly;
  enter();
  settle();
  assembly_.is_taken = true;
}

Rounds::~Rounds() {
  assembly_.is_taken = false;
  // A round that is left to end does not hold up the others, but a failing worker must not wait.
  if (flight_ && std::uncaught_exceptions() > 0) assembly_.hang_up();
}

// The schedule. Of P fragments, number p is due (p + 1) / P of the way through each period.

std::optional<std::int64_t> Rounds::fragment_due(std::int64_t step) const {
  const std::int64_t period = options_.sync_every;
  const std::int64_t place = (step - 1) % period + 1;
  const std::int64_t turn = (place * options_.fragments + period - 1) / period;
  return turn * period / options_.fragments == place ? std::optional(turn - 1) : std::nullopt;
}

std::optional<std::int64_t> Rounds::fragment_sent(const dist::RoundRequest& ballot) const {
  return ballot.is_last ? std::nullopt : fragment_due(ballot.step);
}

std::int64_t Rounds::landing_step() const {
  return std::min(flight_->ballot.step + options_.delay, options_.steps.value_or(INT64_MAX));
}

std::int64_t Rounds::steps_alone() const {
  if (flight_) return landing_step() - step_;
  const std::int64_t period = options_.sync_every;
  const std::int64_t place = step_ % period;
  const std::int64_t turn = ((place + 1) * options_.fragments + period - 1) / period;
  return std::min(turn * period / options_.fragments - place,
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
  const Plainly plainly;
  settle();
  return std::exchange(ended_, {});
}

/// Does all that is due after this step. That follows from the state alone, since `land` may put
/// another worker's in its place.
void Rounds::settle() {
  while (true) {
    if (flight_ && step_ >= landing_step()) {
      land();
    } else if (!flight_ && last_begun_ < step_ &&
               (fragment_due(step_) || step_ == options_.steps)) {
      take_off();
    } else {
      return;
    }
  }
}

// The transaction.

void Rounds::take_off() {
  const Span span("pseudo-gradients", Work::task);
  const auto start = dist::Clock::now();
  dist::RoundRequest ballot{.rounds = rounds_, .step = step_, .is_last = step_ == options_.steps};
  const std::int64_t due = fragment_due(step_).value_or(options_.fragments - 1);
  NamedTensors own = anchor_.pseudo_gradients(fragment_sent(ballot));
  const Tensor facts = tensor<double>(
      {std::exchange(samples_[due], 0.0), is_spoilt_ || !are_finite(own) ? 1.0 : 0.0});
  const auto all = dist::all_reduce(facts, workers_.group()).to_vector<double>();
  ballot.is_sound = all[1] == 0;
  ballot.samples = ballot.is_sound ? all[0] : 0;
  if (!ballot.is_sound) {  // NaN would survive a weight of 0
    NamedTensors blank;
    for (const auto& [name, value] : own) blank.add(name, zeros(value.shape(), like(value)));
    own = std::move(blank);
  }
  last_begun_ = step_;
  flight_ = std::make_unique<Flight>(Flight{ballot, std::move(own)});
  fly();
  flight_->seconds_waited = seconds_since(start);
}

void Rounds::fly() {
  flight_->outcome = std::async(
      std::launch::async, [&assembly = assembly_, ballot = flight_->ballot, own = flight_->own] {
        Outcome outcome;
        outcome.verdict = assembly.round(ballot, [&](const auto& lane) {
          outcome.means = mean_over(lane, own, ballot.samples);
        });
        return outcome;
      });
}

void Rounds::land() {
  const Span span("round", Work::task);
  const auto start = dist::Clock::now();
  std::unique_ptr<Flight> flight = std::move(flight_);
  Outcome outcome = flight->outcome.get();
  assembly_.adopt(outcome.verdict);
  flight->seconds_waited += seconds_since(start);
  flight->bytes_sent += outcome.verdict.bytes_sent;
  switch (outcome.verdict.kind) {
    case dist::CommitDecision::fenced: return enter();
    case dist::CommitDecision::postponed:
      flight_ = std::move(flight);
      if (outcome.verdict.must_give) assembly_.give(state_dict());
      return fly();
    case dist::CommitDecision::committed:
      commit(*flight, outcome);
      if (outcome.verdict.must_give) assembly_.give(state_dict());
  }
}

void Rounds::commit(const Flight& flight, const Outcome& outcome) {
  Round round{++rounds_, flight.ballot.step, {}, {}, flight.bytes_sent, flight.seconds_waited};
  double samples = 0;
  for (const auto& [worker, ballot] : outcome.verdict.ballots) {
    round.members.push_back(worker);
    if (!ballot.is_sound) round.left_out.push_back(worker);
    samples += ballot.samples;
  }
  if (round.left_out == round.members) {
    fail<AllDiverged>("no worker's values are finite in round {}, after step {}", round.number,
                      round.step);
  }
  if (samples > 0) anchor_.step(outcome.means, fragment_due(round.step));
  anchor_.pull_weights(flight.own, flight.ballot.is_last ? 0 : blend_of(options_));
  if (!flight.ballot.is_sound) heal();
  ended_.push_back(std::move(round));
}

void Rounds::heal() {
  anchor_.heal();
  std::ranges::fill(samples_, 0);
  is_spoilt_ = false;
  const NamedTensors state = inner_.state_dict();
  if (are_finite(state)) return;
  // A rate of NaN only stops the optimizer. Moments that start again need their steps counted anew.
  const bool starts_again = std::ranges::any_of(state, [](const NamedTensors::Entry& entry) {
    return entry.first != "lr" && !are_finite({entry});
  });
  NamedTensors mended;
  for (const auto& [name, value] : state) {
    const bool is_zeroed = name == "lr"
                               ? !are_finite({{name, value}})
                               : starts_again && (is_floating(value.dtype()) || name == "steps");
    mended.add(name, is_zeroed ? zeros(value.shape(), like(value)) : value);
  }
  inner_.load_state_dict(mended);
}

void Rounds::enter() {
  const std::string terms = fmt::format(
      "{}, for {} steps, with sync_every {}, fragments {}, delay {} and blend {}",
      anchor_.describe(), options_.steps ? std::to_string(*options_.steps) : "any number of",
      options_.sync_every, options_.fragments, options_.delay, blend_of(options_));
  const dist::Admission admission = assembly_.enter(terms, rounds_);
  admission.state ? restore(*admission.state, admission.is_copy) : assembly_.give(state_dict());
}

}  // namespace weft::optim
