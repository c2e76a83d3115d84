#include "autograd/ops/rules.h"
#include "autograd/random/draws.h"

namespace weft {
namespace {

/// The mask has `shape`, which broadcasts to that of `x`.
Tensor drop(const char* op, const Operand& x, double probability, const Shape& shape) {
  check_floating(op, meta_of(x));
  if (!(probability >= 0 && probability <= 1))
    fail("{}: the probability must be from 0 to 1, got {}", op, probability);
  if (probability == 0) return reshape(x, x.shape());
  const Tensor draws = next_layer_draws(op, x, shape);
  return Operand(x * (draws >= probability).to(x.dtype()), x.where()) *
         (probability == 1 ? 0 : 1 / (1 - probability));
}

}  // namespace

Tensor dropout(const Operand& x, double probability) {
  return drop("dropout", x, probability, x.shape());
}

Tensor stochastic_depth(const Operand& x, double probability) {
  Shape shape(std::vector<int>(x.ndim(), 1));
  shape[checked_dim("stochastic_depth", 0, shape)] = x.ndim() == 0 ? 1 : x.shape()[0];
  return drop("stochastic_depth", x, probability, shape);
}

}  // namespace weft
