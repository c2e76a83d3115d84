#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>
#include <weft/losses/cross_entropy.h>

#include "autograd/ops/rules.h"
#include "dist/collectives/counted.h"

namespace weft::losses {
namespace {

/// Each row's log-probability of its label.
Tensor likelihoods(const Operand& logs, const Tensor& labels) {
  if (labels.ndim() == 1)
    return flatten(gather_as("cross_entropy", logs, 1, reshape(labels, {labels.size(), 1})));
  const Operand soft = widened({labels, logs.where()});
  check_alike("cross_entropy", meta_of(logs), meta_of(soft));
  return sum(soft * where(equal(soft, 0) & equal(logs, -INFINITY), 0, logs), 1);
}

}  // namespace

Tensor cross_entropy(const Operand& logits, const Tensor& labels, const dist::Group& group) {
  return cross_entropy(logits, labels, group, {});
}

Tensor cross_entropy(const Operand& logits, const Tensor& labels, const dist::Group& group,
                     CrossEntropyOptions options) {
  const bool is_soft = is_floating(labels.dtype()) && labels.shape() == logits.shape();
  if (logits.ndim() != 2 || (!is_soft && labels.shape() != Shape{logits.shape()[0]})) {
    fail(
        "cross_entropy: needs logits [batch, classes] and labels [batch], got {} and {}; soft "
        "labels are floating-point, and shaped like the logits",
        logits.shape(), labels.shape());
  }
  check_floating("cross_entropy", meta_of(logits));
  const double smoothing = options.label_smoothing;
  if (!(smoothing >= 0 && smoothing <= 1))
    fail("cross_entropy: label_smoothing must be from 0 to 1, got {}", smoothing);
  if (is_soft && options.ignore_index) fail("cross_entropy: soft labels have no index to ignore");

  const Source line = logits.where();
  // The logits of an ignored row may be infinite, and 0 times their softmax would be NaN.
  const Tensor counts = options.ignore_index ? not_equal(labels, *options.ignore_index) : Tensor();
  const Operand used(
      counts.defined() ? where({unsqueeze(counts, 1), line}, logits, 0) : Tensor(logits), line);
  const Operand logs(log_softmax(widened(used), 1), line);
  const auto terms = [&](const Tensor& targets) -> Operand {
    const Tensor own = likelihoods(logs, targets);
    return {smoothing == 0 ? own : (1 - smoothing) * own + smoothing * mean(logs, 1), line};
  };
  if (!options.ignore_index) return -dist::batch_mean(terms(labels), group);

  // Only the devices know how many rows count, so the count is summed beside the terms.
  const Operand rows(
      stack({where(counts, terms(where(counts, labels, 0)), 0), counts.to(logs.dtype())}, 1), line);
  const Tensor all =
      dist::all_reduce({sum(rows, 0), line}, dist::group_left_for("cross_entropy", rows, group));
  return mean_from({-select(all, 0, 0), line}, detach(select(all, 0, 1)));
}

}  // namespace weft::losses
