// A worker's state as named tensors: for checkpoints, and for those who join. docs/formats.md
// describes them.
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>

#include <cmath>

#include "autograd/engine/tape.h"
#include "autograd/name_mismatch.h"
#include "optim/diloco/rounds.h"
#include "tensor/fail.h"

namespace weft::optim {
namespace {

constexpr std::int64_t format_version = 1;

Tensor number(std::int64_t value) { return tensor<std::int64_t>({value}, {}); }

std::int64_t number_in(const NamedTensors& state, const char* name) {
  if (!state.contains(name) || state.at(name).size() != 1)
    fail<InputError>("load_state_dict: this is not a worker's state, since it has no '{}'", name);
  const auto value = state.at(name).item<std::int64_t>();
  if (value < 0) fail<InputError>("load_state_dict: '{}' is negative", name);
  return value;
}

}  // namespace

NamedTensors Rounds::state_at_rest() const {
  const dist::Group& group = workers_.group();
  NamedTensors state{{"outer.format_version", number(format_version)},
                     {"outer.step", number(step_)},
                     {"outer.rounds", number(rounds_)},
                     {"outer.last_begun", number(last_begun_)},
                     {"samples", dist::all_reduce(tensor(samples_), group)},
                     {"left_out", dist::all_reduce(number(is_spoilt_ ? 1 : 0), group)}};
  anchor_.save(state);
  for (const auto& [name, value] : inner_.state_dict()) {
    // A rate of NaN stops a worker that has diverged, and no optimizer would load it.
    const bool is_unusable = name == "lr" && !std::isfinite(value.item<double>());
    state.add("inner." + name, is_unusable ? tensor<double>({0}, {}) : value);
  }
  return state;
}

NamedTensors Rounds::state_dict() const {
  NamedTensors state = state_at_rest();
  if (!flight_) return state;
  state.add("round.samples", tensor<double>({flight_->ballot.samples}, {}));
  state.add("round.left_out", number(flight_->ballot.is_sound ? 0 : 1));
  for (const auto& [name, rows] : flight_->own)
    state.add("round.pseudo_gradient." + name, anchor_.joined(name, rows));
  return state;
}

void Rounds::load_state_dict(const NamedTensors& state) {
  const NoGrad no_grad;
  while (flight_) land();
  restore(state, /*is_copy=*/false);
  settle();
}

/// A round that was under way starts again, from the pseudo-gradients that it had.
void Rounds::restore(const NamedTensors& state, bool is_copy) {
  if (const auto found = number_in(state, "outer.format_version"); found != format_version) {
    fail<InputError>(
        "load_state_dict: the worker's state has format version {}, and this weft reads version {}",
        found, format_version);
  }
  const std::int64_t step = number_in(state, "outer.step");
  dist::RoundRequest ballot{number_in(state, "outer.rounds"), number_in(state, "outer.last_begun")};
  ballot.is_last = ballot.step == options_.steps;
  if (step > options_.steps.value_or(step))
    fail<InputError>("load_state_dict: the state is of step {}, after the last", step);

  NamedTensors expected = state_at_rest();
  NamedTensors own;
  const bool is_in_flight = state.contains("round.samples");
  if (is_in_flight) {
    own = anchor_.pseudo_gradients(fragment_sent(ballot));
    for (const char* name : {"round.samples", "round.left_out"}) expected.add(name, number(0));
    for (const auto& [name, rows] : own)
      expected.add("round.pseudo_gradient." + name, anchor_.joined(name, rows));
  }
  Differences(expected, state).refuse("load_state_dict");

  inner_.load_state_dict(part_under(state, "inner."));
  anchor_.load(state);
  step_ = step;
  rounds_ = ballot.rounds;
  last_begun_ = ballot.step;
  is_spoilt_ = state.at("left_out").item<bool>();
  samples_ = state.at("samples").to_vector<double>();
  if (is_copy || workers_.group().rank() > 0) std::ranges::fill(samples_, 0);
  if (!is_in_flight) return;

  ballot.samples = is_copy ? 0 : state.at("round.samples").item<double>();
  ballot.is_sound = !state.at("round.left_out").item<bool>();
  flight_ = std::make_unique<Flight>(Flight{ballot, {}});
  for (const auto& [name, rows] : own) {
    const Array stored =
        array_of(anchor_.own_rows(name, state.at("round.pseudo_gradient." + name)));
    flight_->own.add(name, constant(stored.to(Device::cpu()).to(rows.dtype()).contiguous()));
  }
  fly();
}

}  // namespace weft::optim
