// A worker's state as named tensors: for checkpoints, and for workers that join. docs/formats.md
// describes them.
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>

#include <cmath>

#include "autograd/engine/tape.h"
#include "autograd/name_mismatch.h"
#include "optim/diloco/rounds.h"
#include "tensor/fail.h"

namespace weft::detail {
namespace {

constexpr std::int64_t rounds_format_version = 1;

Tensor number(std::int64_t value) { return tensor<std::int64_t>({value}, {}); }

std::int64_t number_in(const NamedTensors& state, const char* name) {
  if (!state.contains(name) || state.at(name).size() != 1)
    fail<InputError>("load_state_dict: this is not a worker's state, since it has no '{}'", name);
  const auto value = state.at(name).item<std::int64_t>();
  if (value < 0) fail<InputError>("load_state_dict: '{}' is negative", name);
  return value;
}

}  // namespace

NamedTensors Rounds::committed_state() const {
  const dist::Group& group = workers_.group();
  NamedTensors state{{"outer.format_version", number(rounds_format_version)},
                     {"outer.step", number(step_)},
                     {"outer.rounds", number(rounds_)},
                     {"outer.last_begun", number(last_started_)},
                     {"samples", dist::all_reduce(tensor(samples_), group)},
                     {"left_out", dist::all_reduce(number(is_left_out_ ? 1 : 0), group)}};
  outer_model_.save(state);
  for (const auto& [name, value] : inner_.state_dict()) {
    // A learning rate of NaN stops a worker that has diverged, and no optimizer would load it.
    const bool is_unusable = name == "lr" && !std::isfinite(value.item<double>());
    state.add("inner." + name, is_unusable ? tensor<double>({0}, {}) : value);
  }
  return state;
}

NamedTensors Rounds::state_dict() const {
  NamedTensors state = committed_state();
  if (!pending_) return state;
  state.add("round.samples", tensor<double>({pending_->request.samples}, {}));
  state.add("round.left_out", number(pending_->request.is_valid ? 0 : 1));
  for (const auto& [name, rows] : pending_->own)
    state.add("round.pseudo_gradient." + name, outer_model_.gathered(name, rows));
  return state;
}

void Rounds::load_state_dict(const NamedTensors& state) {
  const NoGrad no_grad;
  while (pending_) finish_round();
  restore(state, /*is_copy=*/false);
  run_due_rounds();
}

/// A round that was pending starts again, from the pseudo-gradients that it had.
void Rounds::restore(const NamedTensors& state, bool is_copy) {
  if (const auto found = number_in(state, "outer.format_version"); found != rounds_format_version) {
    fail<InputError>(
        "load_state_dict: the worker's state has format version {}, and this weft reads version {}",
        found, rounds_format_version);
  }
  const std::int64_t step = number_in(state, "outer.step");
  dist::RoundRequest request{number_in(state, "outer.rounds"),
                             number_in(state, "outer.last_begun")};
  request.is_last = request.step == options_.steps;
  if (step > options_.steps.value_or(step))
    fail<InputError>("load_state_dict: the state is of step {}, after the last", step);

  NamedTensors expected = committed_state();
  NamedTensors own;
  const bool has_pending_round = state.contains("round.samples");
  if (has_pending_round) {
    own = outer_model_.pseudo_gradients(fragment_sent(request));
    for (const char* name : {"round.samples", "round.left_out"}) expected.add(name, number(0));
    for (const auto& [name, rows] : own)
      expected.add("round.pseudo_gradient." + name, outer_model_.gathered(name, rows));
  }
  Differences(expected, state).refuse("load_state_dict");

  inner_.load_state_dict(optim::part_under(state, "inner."));
  outer_model_.load(state);
  step_ = step;
  rounds_ = request.rounds;
  last_started_ = request.step;
  is_left_out_ = state.at("left_out").item<bool>();
  samples_ = state.at("samples").to_vector<double>();
  if (is_copy || workers_.group().rank() > 0) std::ranges::fill(samples_, 0);
  if (!has_pending_round) return;

  request.samples = is_copy ? 0 : state.at("round.samples").item<double>();
  request.is_valid = !state.at("round.left_out").item<bool>();
  pending_ = std::make_unique<PendingRound>(PendingRound{request, {}});
  for (const auto& [name, rows] : own) {
    const Array stored =
        array_of(outer_model_.own_rows(name, state.at("round.pseudo_gradient." + name)));
    pending_->own.add(name, constant(stored.to(Device::cpu()).to(rows.dtype()).contiguous()));
  }
  launch();
}

}  // namespace weft::detail
