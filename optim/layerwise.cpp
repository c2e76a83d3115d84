// LARS and LAMB run the backend's multi-tensor kernels, whose formulas are in
// tensor/kernels/optimizers.h, or else the plain twins that are written here. Muon has only ops.
#include <weft/autograd/factories.h>
#include <weft/optim/layerwise.h>

#include "autograd/distributed/sharding.h"
#include "optim/built_in.h"
#include "tensor/compute.h"

namespace weft::optim {
namespace {

/// In f64, so that no square overflows. With a `shard_spec`, it is the norm over all ranks' shards.
Tensor l2_norm(const Tensor& x, const ShardSpec* shard_spec = nullptr) {
  Array squares =
      reduce("norm", formulas::SumOfSquares{}, array_of(x), row_major(x.ndim()), DType::f64)
          .reshape({});
  for (; shard_spec != nullptr; shard_spec = shard_spec->enclosing.get())
    squares = shard_spec->group->sum("a layer's norm", Source::current(), squares);
  return sqrt(constant(squares));
}

/// Newton-Schulz iteration: moves the singular values toward 1, by a polynomial that is steep at 0.
Tensor orthogonalized(const Tensor& matrix, int iterations) {
  if (matrix.shape()[0] > matrix.shape()[1])
    return transpose(orthogonalized(transpose(matrix, 0, 1), iterations), 0, 1);
  Tensor x = matrix / (l2_norm(matrix) + 1e-7).to(matrix.dtype());
  for (int i = 0; i < iterations; ++i) {
    const Tensor gram = matmul(x, transpose(x, 0, 1));
    x = 3.4445 * x + matmul(-4.7750 * gram + 2.0315 * matmul(gram, gram), x);
  }
  return x;
}

}  // namespace

LARS::LARS(const std::vector<Tensor>& parameters, LARSOptions options)
    : Optimizer(parameters, options.lr, options.weight_decay, 1), options_(options) {
  check_setting("momentum", options.momentum);
  check_setting("trust", options.trust);
  check_setting("eps", options.eps);
  FusedStep::name(*this, "LARS");
}

void LARS::update(const Slot& slot, const Tensor& gradient) {
  const auto [given_lr, momentum, given_decay, trust, eps, lr_after_momentum, decay_in_norm, clip] =
      options_;
  const formulas::LarsUpdate formula{{},  momentum, trust, eps, lr_after_momentum, decay_in_norm,
                                     clip};
  if (FusedStep::defer(*this, formula, slot, gradient)) return;
  const Tensor& w = slot.parameter;
  const PlainStep step(FusedStep::scalars(*this, slot), w, slot.lr_scale);
  const Tensor lr = step.lr();
  const Tensor direction = gradient + slot.weight_decay * w;
  Tensor factor = lr_after_momentum ? ones_like(lr) : lr;
  if (slot.adapt) {
    const Tensor weight_norm = l2_norm(w, shard_spec_of(w));
    const Tensor other_norm = l2_norm(decay_in_norm ? direction : gradient, shard_spec_of(w));
    const Tensor decay = (decay_in_norm ? 0 : slot.weight_decay) * weight_norm;
    Tensor ratio = (trust * weight_norm / (other_norm + decay + eps)).to(w.dtype());
    if (clip) ratio = where(ratio < lr, ratio / lr, 1);
    factor = factor * where((weight_norm > 0) & (other_norm > 0), ratio, 1);
  }
  const Tensor velocity = momentum * slot.state[0] + factor * direction;
  step.set(slot.state[0], velocity);
  step.set(w, w - (lr_after_momentum ? lr * velocity : velocity));
}

LAMB::LAMB(const std::vector<Tensor>& parameters, LAMBOptions options)
    : Optimizer(parameters, options.lr, options.weight_decay, 2), options_(options) {
  check_adam(options.beta1, options.beta2, options.eps);
  FusedStep::name(*this, "LAMB");
}

void LAMB::update(const Slot& slot, const Tensor& gradient) {
  const formulas::MomentSettings moments{options_.beta1, options_.beta2, options_.eps};
  if (FusedStep::defer(*this, formulas::LambUpdate{{}, moments}, slot, gradient)) return;
  const Tensor& w = slot.parameter;
  const PlainStep step(FusedStep::scalars(*this, slot), w, slot.lr_scale);
  const Tensor direction =
      step.adam_direction(slot.state, gradient, moments) + slot.weight_decay * w;
  Tensor lr = step.lr();
  if (slot.adapt) {
    const Tensor weight_norm = l2_norm(w, shard_spec_of(w));
    const Tensor direction_norm = l2_norm(direction, shard_spec_of(w));
    lr = lr * where((weight_norm > 0) & (direction_norm > 0), weight_norm / direction_norm, 1)
                  .to(w.dtype());
  }
  step.set(w, w - lr * direction);
}

Muon::Muon(const std::vector<Tensor>& parameters, MuonOptions options)
    : Optimizer(parameters, options.lr, options.weight_decay, 1), options_(options) {
  check_setting("momentum", options.momentum, 1);
  check_setting("iterations", options.iterations);
  FusedStep::name(*this, "Muon");
}

void Muon::update(const Slot& slot, const Tensor& gradient) {
  const Tensor& w = slot.parameter;
  const PlainStep step(FusedStep::scalars(*this, slot), w, slot.lr_scale);
  const auto blended = [&](const Tensor& old) {
    return options_.momentum * old + (1 - options_.momentum) * gradient;
  };
  const Tensor momentum = blended(slot.state[0]);
  Tensor direction = options_.nesterov ? blended(momentum) : momentum;
  if (slot.adapt && w.ndim() >= 2 && saved_zeros(w).size() > 0) {
    const Tensor whole = as_saved(w, direction);
    const Tensor matrix = flatten(whole, 1);
    const double tallness =
        static_cast<double>(matrix.shape()[0]) / static_cast<double>(matrix.shape()[1]);
    direction = as_loaded(w, reshape(orthogonalized(matrix, options_.iterations), whole.shape())) *
                std::sqrt(std::max(tallness, 1.0));
  }
  step.set(slot.state[0], momentum);
  step.set(w, w - step.lr() * (direction + slot.weight_decay * w));
}

}  // namespace weft::optim
