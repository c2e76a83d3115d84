#include <weft/dist/collectives.h>
#include <weft/losses/regression.h>
#include <weft/losses/similarity.h>

#include "autograd/ops/rules.h"

namespace weft::losses {
namespace {

/// The mean, over all ranks, of the elements of `terms(a, b)`.
Tensor mean_of(const char* op, const Operand& first, const Tensor& second, const dist::Group& group,
               const auto& terms) {
  const Operand a = widened(first);
  const Operand b = widened({second, first.where()});
  // Left to broadcast, [n, 1] against [n] would silently compare every pair.
  if (a.shape() != b.shape())
    fail("{}: shapes must agree, got {} and {}", op, a.shape(), b.shape());
  check_floating(op, meta_of(a));
  check_alike(op, meta_of(a), meta_of(b));
  return dist::batch_mean({flatten(terms(a, b)), a.where()}, group);
}

}  // namespace

Tensor mse(const Operand& prediction, const Tensor& target, const dist::Group& group) {
  return mean_of("mse", prediction, target, group,
                 [](const Operand& a, const Operand& b) { return square(a - b); });
}

Tensor l1(const Operand& prediction, const Tensor& target, const dist::Group& group) {
  return mean_of("l1", prediction, target, group,
                 [](const Operand& a, const Operand& b) { return abs(a - b); });
}

Tensor huber(const Operand& prediction, const Tensor& target, const dist::Group& group,
             HuberOptions options) {
  const double delta = options.delta;
  if (!(delta > 0)) fail("huber: delta must be positive, got {}", delta);
  return mean_of("huber", prediction, target, group, [&](const Operand& a, const Operand& b) {
    return huber_terms({a - b, a.where()}, delta);
  });
}

Tensor binary_cross_entropy_with_logits(const Operand& logits, const Tensor& targets,
                                        const dist::Group& group,
                                        const BinaryCrossEntropyOptions& options) {
  constexpr const char* op = "binary_cross_entropy_with_logits";
  const Operand weight = widened(options.positive_weight);
  if (weight.defined() && broadcast_shapes(op, weight.shape(), targets.shape()) != targets.shape())
    fail("{}: positive_weight must broadcast to {}, got {}", op, targets.shape(), weight.shape());
  return mean_of(op, logits, targets, group, [&](const Operand& x, const Operand& t) {
    return softplus(x) * (1 - t) + softplus(-x) * (weight.defined() ? t * weight : Tensor(t));
  });
}

Tensor kl_divergence(const Operand& log_q, const Tensor& p, const dist::Group& group) {
  checked_dim("kl_divergence", -1, log_q.shape());
  return mean_of("kl_divergence", log_q, p, group, [](const Operand& logs, const Operand& truth) {
    const Operand is_impossible(equal(truth, 0), truth.where());
    return sum(truth * (log(where(is_impossible, 1, truth)) - where(is_impossible, 0, logs)), -1);
  });
}

Tensor cosine(const Operand& a, const Tensor& b, const dist::Group& group) {
  checked_dim("cosine", -1, a.shape());
  return mean_of("cosine", a, b, group, [](const Operand& left, const Operand& right) {
    return 1 - sum(unit_rows(left, 1e-8) * unit_rows(right, 1e-8), -1);
  });
}

}  // namespace weft::losses
