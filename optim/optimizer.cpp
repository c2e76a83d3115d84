#include <weft/autograd/factories.h>
#include <weft/optim/optimizer.h>

#include <cmath>
#include <unordered_map>

#include "autograd/gradient_table.h"
#include "autograd/variable.h"
#include "tensor/backend.h"
#include "tensor/fail.h"

namespace weft::optim {
namespace {

void check_setting(const char* name, double value, double below = INFINITY) {
  if (!(value >= 0 && value < below))
    fail("optimizer: {} must be in [0, {}), got {}", name, below, value);
}

/// `x` with the dtype, device and layout of `parameter`. It is a copy only if it has to be.
Array matching(const Tensor& parameter, const Tensor& x) {
  const Array& model = array_of(parameter);
  return array_of(x).to(model.device()).to(model.dtype()).laid_out(model.memory_order());
}

}  // namespace

Optimizer::Optimizer(const std::vector<Tensor>& parameters, double lr, double weight_decay,
                     std::size_t state_size)
    : weight_decay_(weight_decay), state_size_(state_size) {
  set_lr(lr);
  add_group(parameters);
}

void Optimizer::add_group(const std::vector<Tensor>& parameters, GroupOptions options) {
  const double weight_decay = options.weight_decay.value_or(weight_decay_);
  check_setting("lr_scale", options.lr_scale);
  check_setting("weight_decay", weight_decay);
  for (const Tensor& parameter : parameters) leaf_of("optimizer", parameter);

  std::unordered_map<const Cell*, std::size_t> places;
  for (const Slot& slot : slots_) places.emplace(&Cell::of(slot.parameter), places.size());
  for (const Tensor& parameter : parameters) {
    const auto [place, is_new] = places.emplace(&Cell::of(parameter), slots_.size());
    Slot& slot = is_new ? slots_.emplace_back(Slot{parameter}) : slots_[place->second];
    slot.lr_scale = options.lr_scale;
    slot.weight_decay = weight_decay;
  }
}

void Optimizer::set_lr(double lr) {
  check_setting("lr", lr);
  lr_ = lr;
}

void Optimizer::step(const Gradients& gradients, Source where) {
  std::vector<Tensor> parameters;
  parameters.reserve(slots_.size());
  for (const Slot& slot : slots_) parameters.push_back(slot.parameter);
  const Gradients reduced = reduce_for("step", gradients, parameters, where);

  std::vector<std::pair<Slot*, Tensor>> arrived;
  for (Slot& slot : slots_) {
    if (reduced.contains(slot.parameter)) arrived.emplace_back(&slot, reduced[slot.parameter]);
  }
  for (const auto& [slot, gradient] : arrived) {
    const Tensor& parameter = slot->parameter;
    while (slot->state.size() < state_size_) {
      const Array blank = matching(parameter, zeros(parameter.shape(), like(parameter)));
      slot->state.push_back(variable(constant(blank), {.trainable = false}));
    }
    for (const Tensor& state : slot->state) {  // the parameter may have been converted or moved
      if (state.dtype() == parameter.dtype() && state.device() == parameter.device()) continue;
      replace_array(state, matching(parameter, state));
    }
    ++slot->steps;
    const NoGrad no_grad;
    update(*slot, constant(matching(parameter, gradient)));
  }
}

SGD::SGD(const std::vector<Tensor>& parameters, SGDOptions options)
    : Optimizer(parameters, options.lr, options.weight_decay, options.momentum == 0 ? 0 : 1),
      momentum_(options.momentum) {
  check_setting("momentum", momentum_);
}

void SGD::update(const Slot& slot, const Tensor& gradient) {
  const formulas::SgdUpdate formula{lr() * slot.lr_scale, momentum_, slot.weight_decay};
  const Array velocity = slot.state.empty() ? Array() : mutate(slot.state[0]);
  backend(gradient.device()).update(formula, mutate(slot.parameter), array_of(gradient), velocity);
}

AdamW::AdamW(const std::vector<Tensor>& parameters, AdamWOptions options)
    : Optimizer(parameters, options.lr, options.weight_decay, 2), options_(options) {
  check_setting("beta1", options.beta1, 1);
  check_setting("beta2", options.beta2, 1);
  check_setting("eps", options.eps);
}

void AdamW::update(const Slot& slot, const Tensor& gradient) {
  const double rate = lr() * slot.lr_scale;
  const auto steps = static_cast<double>(slot.steps);
  const formulas::AdamWUpdate formula{
      .beta1 = options_.beta1,
      .beta2 = options_.beta2,
      .eps = options_.eps,
      .decay = 1 - rate * slot.weight_decay,
      .step_size = rate / (1 - std::pow(options_.beta1, steps)),
      .root_unbias = 1 / std::sqrt(1 - std::pow(options_.beta2, steps))};
  backend(gradient.device())
      .update(formula, mutate(slot.parameter), array_of(gradient), mutate(slot.state[0]),
              mutate(slot.state[1]));
}

}  // namespace weft::optim
