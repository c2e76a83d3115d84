// The optimizers that treat each element on its own. tensor/kernels/updates.h has their formulas.
#include "autograd/engine/variable.h"
#include "optim/fused_step.h"
#include "tensor/fail.h"

namespace weft::optim {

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
  const formulas::SgdUpdate formula{slot.lr_scale, options_.momentum, slot.weight_decay,
                                    options_.nesterov};
  const Array velocity = slot.state.empty() ? Array() : mutate(slot.state[0]);
  backend(gradient.device())
      .update(formula, FusedStep(*this, slot), mutate(slot.parameter), array_of(gradient),
              velocity);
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
  backend(gradient.device())
      .update(formula, FusedStep(*this, slot), mutate(slot.parameter), array_of(gradient),
              mutate(slot.state[0]), mutate(slot.state[1]));
}

AdamW::AdamW(const std::vector<Tensor>& parameters, AdamWOptions options)
    : Optimizer(parameters, options.lr, options.weight_decay, 2), options_(options) {
  check_adam(options.beta1, options.beta2, options.eps);
  FusedStep::name(*this, "AdamW");
}

void AdamW::update(const Slot& slot, const Tensor& gradient) {
  const formulas::AdamWUpdate formula{slot.lr_scale, options_.beta1,    options_.beta2,
                                      options_.eps,  slot.weight_decay, /*penalty=*/0};
  backend(gradient.device())
      .update(formula, FusedStep(*this, slot), mutate(slot.parameter), array_of(gradient),
              mutate(slot.state[0]), mutate(slot.state[1]));
}

}  // namespace weft::optim
