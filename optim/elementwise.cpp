// SGD, Adam and AdamW. Each runs the backend's fused kernel, whose formula is in
// tensor/kernels/optimizers.h, or else the plain twin that is written here.
#include "autograd/engine/variable.h"
#include "optim/built_in.h"
#include "tensor/fail.h"

namespace weft::optim {
namespace {

/// Returns false, having done nothing, if the backend has no fused optimizers.
bool try_fused(const auto& formula, const StepScalars& scalars, const Tensor& w,
               const Tensor& gradient, const std::vector<Tensor>& state) {
  if (!has_fused(w.device(), Fused::optimizers)) return false;
  ParameterUpdate step{formula, scalars, mutate(w), array_of(gradient)};
  std::ranges::transform(state, step.state.begin(), mutate);
  backend(w.device()).update(step);
  return true;
}

void adam_step(const formulas::AdamWUpdate& adam, const StepScalars& scalars, const Tensor& w,
               const Tensor& gradient, const std::vector<Tensor>& state) {
  if (try_fused(adam, scalars, w, gradient, state)) return;
  const PlainStep step(scalars, w, adam.lr_scale);
  const Tensor g = adam.penalty == 0 ? gradient : gradient + adam.penalty * w;
  const Tensor direction = step.adam_direction(state, g, adam.beta1, adam.beta2, adam.eps);
  step.set(w, w - step.lr() * (direction + adam.weight_decay * w));
}

}  // namespace

PlainStep::PlainStep(const StepScalars& scalars, const Tensor& parameter, double lr_scale)
    : lr_(constant(scalars.lr.to(parameter.device()))),
      steps_(constant(scalars.steps.reshape({}).to(parameter.device()))),
      is_valid_(is_valid_lr(lr_)),
      lr_scale_(lr_scale),
      dtype_(parameter.dtype()) {}

Tensor PlainStep::adam_direction(const std::vector<Tensor>& state, const Tensor& gradient,
                                 double beta1, double beta2, double eps) const {
  const auto corrected_average = [&](const Tensor& moment, double beta, const Tensor& value) {
    set(moment, beta * moment + (1 - beta) * value);
    return moment / (1 - pow(beta, steps_)).to(dtype_);
  };
  return corrected_average(state[0], beta1, gradient) /
         (sqrt(corrected_average(state[1], beta2, square(gradient))) + eps);
}

void check_adam(double beta1, double beta2, double eps) {
  check_setting("beta1", beta1, 1);
  check_setting("beta2", beta2, 1);
  check_setting("eps", eps);
}

SGD::SGD(const std::vector<Tensor>& parameters, SGDOptions options)
    : Optimizer(parameters, options.lr, options.weight_decay, options.momentum == 0 ? 0 : 1),
      options_(options) {
  check_setting("momentum", options.momentum);
  if (options.nesterov && options.momentum == 0)
    fail("optimizer: nesterov needs a momentum above 0");
  FusedStep::name(*this, "SGD");
}

void SGD::update(const Slot& slot, const Tensor& gradient) {
  const formulas::SgdUpdate sgd{slot.lr_scale, options_.momentum, slot.weight_decay,
                                options_.nesterov};
  const FusedStep scalars(*this, slot);
  const Tensor& w = slot.parameter;
  if (try_fused(sgd, scalars, w, gradient, slot.state)) return;
  const PlainStep step(scalars, w, sgd.lr_scale);
  const Tensor g = gradient + sgd.weight_decay * w;
  const Tensor velocity = slot.state.empty() ? g : sgd.momentum * slot.state[0] + g;
  if (!slot.state.empty()) step.set(slot.state[0], velocity);
  step.set(w, w - step.lr() * (sgd.nesterov ? sgd.momentum * velocity + g : velocity));
}

Adam::Adam(const std::vector<Tensor>& parameters, AdamOptions options)
    : Optimizer(parameters, options.lr, options.weight_decay, 2), options_(options) {
  check_adam(options.beta1, options.beta2, options.eps);
  FusedStep::name(*this, "Adam");
}

void Adam::update(const Slot& slot, const Tensor& gradient) {
  const formulas::AdamWUpdate formula{slot.lr_scale,      options_.beta1,
                                      options_.beta2,     options_.eps,
                                      /*weight_decay=*/0, /*penalty=*/slot.weight_decay};
  adam_step(formula, FusedStep(*this, slot), slot.parameter, gradient, slot.state);
}

AdamW::AdamW(const std::vector<Tensor>& parameters, AdamWOptions options)
    : Optimizer(parameters, options.lr, options.weight_decay, 2), options_(options) {
  check_adam(options.beta1, options.beta2, options.eps);
  FusedStep::name(*this, "AdamW");
}

void AdamW::update(const Slot& slot, const Tensor& gradient) {
  const formulas::AdamWUpdate formula{slot.lr_scale, options_.beta1,    options_.beta2,
                                      options_.eps,  slot.weight_decay, /*penalty=*/0};
  adam_step(formula, FusedStep(*this, slot), slot.parameter, gradient, slot.state);
}

}  // namespace weft::optim
