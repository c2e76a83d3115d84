#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/autograd/scopes.h>
#include <weft/nn/batch_norm.h>

#include "autograd/distributed/invariants.h"
#include "autograd/engine/recomputation.h"
#include "autograd/engine/variable.h"
#include "autograd/ops/rules.h"
#include "dist/collectives/counted.h"
#include "dist/group_impl.h"
#include "nn/modules/batch_norm_op.h"

namespace weft::nn {
namespace {

void check_eps(const char* op, double eps) {
  if (!(eps >= 0)) fail("{}: eps must not be negative, got {}", op, eps);
}

/// `f(this rank's rows, the ranks that hold the rest)`. A global tensor brings its own ranks.
Tensor on_own_rows(const Operand& x, const dist::Group& group,
                   const std::function<Tensor(const Operand&, const dist::Group&)>& f) {
  if (!is_global(x)) return f(x, group);
  const dist::Group ranks = dist::GroupImpl::group(layout_of(x).group);
  return on_part(layout_of(x).dim == 1 ? split_by_rows(x) : x,
                 [&](const Operand& own) { return f(own, ranks); });
}

Tensor with_statistics(const Tensor& y, const char* op, const Statistics& batch, Source where,
                       std::uint64_t identity) {
  return of_whole_batch(
      y, op, where,
      [&] {
        return cat({batch.mean, batch.variance});
      },
      nullptr, identity);
}

/// A collective. It waits for the device.
bool differs_between_ranks(const Operand& x, const dist::Group& group) {
  const Tensor wide = detach(x).to(DType::f64);
  const Tensor own = stack({sum(wide), sum(square(wide)), full({}, x.size(), like(wide))});
  const Tensor all =
      dist::all_gather_placed("BatchNorm of a clone", {unsqueeze(own, 0), x.where()}, group).all;
  return any(not_equal(all, own)).item<bool>();
}

}  // namespace

BatchNorm::BatchNorm(std::int64_t channels, BatchNormOptions options) : options_(options) {
  if (channels < 1) fail("BatchNorm: needs at least one channel, got {}", channels);
  check_eps("BatchNorm", options.eps);
  if (const double momentum = options.momentum.value_or(0); !(momentum >= 0 && momentum <= 1)) {
    fail("BatchNorm: the momentum must be from 0 to 1, got {}", momentum);
  }
  if (options.affine) {
    weight = variable(ones({channels}));
    bias = variable(zeros({channels}));
  }
  running_mean = variable(zeros({channels}), {.trainable = false});
  running_var = variable(ones({channels}), {.trainable = false});
  num_batches_tracked = variable(zeros({}, {.dtype = DType::i64}), {.trainable = false});
}

Tensor BatchNorm::forward(const Tensor& x) { return compute({x, caller()}, /*relu=*/false); }

Tensor BatchNorm::with_relu(const Operand& x) {
  return call([&] { return compute(x, /*relu=*/true); }, x.where());
}

Tensor BatchNorm::compute(const Operand& x, bool relu, const Tensor& residual) {
  if (x.ndim() < 2 || x.shape()[1] != running_mean.size()) {
    fail("BatchNorm: needs shape [batch, {}, ...], got {}", running_mean.size(), x.shape());
  }
  // A weight that was replicated as a bare variable brings its group with it.
  const dist::Group by_weight =
      weight.is_variable() ? dist::placement_ranks(weight) : dist::Group();
  dist::Group ranks = by_weight.size() > group().size() ? by_weight : group();
  // A clone covers its original's ranks, unless they all hold the whole batch, as a reference does.
  if (ranks.size() == 1 && batch_group().size() > 1 && is_training() && !is_global(x)) {
    const bool is_split = Recomputation::once([&] {
      return has_seen_own_rows_ = has_seen_own_rows_ || differs_between_ranks(x, batch_group());
    });
    if (is_split) ranks = batch_group();
  }
  return on_own_rows(x, ranks, [&](const Operand& own, const dist::Group& holders) {
    return compute_own_rows(own, holders, relu, is_global(residual) ? part_of(residual) : residual);
  });
}

Tensor BatchNorm::compute_own_rows(const Operand& x, const dist::Group& ranks, bool relu,
                                   const Tensor& residual) {
  // A bf16 input goes with f32 statistics, and gives bf16.
  const bool is_mixed = x.dtype() == DType::bf16 && running_mean.dtype() == DType::f32;
  (is_mixed ? check_device : check_alike)("BatchNorm", meta_of(x), meta_of(running_mean));
  const auto wide = [](const Tensor& running) { return detach(running).to(DType::f64); };
  if (!is_training()) {
    const Statistics running{wide(running_mean), wide(running_var)};
    return normalize(x, gathered(weight), gathered(bias), running, options_.eps, relu, residual);
  }

  if (running_mean.dtype() == DType::bf16)
    fail(
        "BatchNorm: running statistics in bf16 would stop moving; train it in f32, under "
        "MixedPrecision");
  check_alike("BatchNorm", meta_of(running_mean), meta_of(running_var));
  check_device("BatchNorm", meta_of(x), meta_of(num_batches_tracked));
  if (running_var.size() != running_mean.size() || num_batches_tracked.size() != 1 ||
      num_batches_tracked.dtype() != DType::i64) {
    fail(
        "BatchNorm: needs a running_var like its running_mean, and an i64 scalar "
        "num_batches_tracked");
  }
  const Operand input = with_channels_last(x);
  const Statistics batch = batch_statistics("BatchNorm", input, ranks);
  Tensor y =
      normalize(input, gathered(weight), gathered(bias), batch, options_.eps, relu, residual);
  if (batch.count > 0) {
    const formulas::RunningUpdate formula{options_.momentum.value_or(-1),
                                          static_cast<double>(batch.count),
                                          is_mixed || MixedPrecision::is_on()};
    update_running_stats(formula, batch, running_mean, running_var, num_batches_tracked);
  }
  const Variable& state = *leaf_of("BatchNorm", running_mean)->variable;
  if (state.is_rank_local) return y;
  return with_statistics(y, "BatchNorm", batch, x.where(),
                         state.placement.slot * 65'536 + running_mean.size());
}

BatchNorm BatchNorm::blank() const { return BatchNorm(running_mean.size(), options_); }

void BatchNorm::declare(Members& members) {
  members.parameter("weight", weight);
  members.parameter("bias", bias);
  members.buffer("running_mean", running_mean);
  members.buffer("running_var", running_var);
  members.buffer("num_batches_tracked", num_batches_tracked);
}

Tensor standardize(const Operand& x, const dist::Group& group, double eps) {
  if (x.ndim() < 2) fail("standardize: needs shape [batch, channels, ...], got {}", x.shape());
  check_floating("standardize", meta_of(x));
  check_eps("standardize", eps);
  const dist::Group given = dist::group_left_for("standardize", x, group);
  return on_own_rows(x, given, [&](const Operand& own, const dist::Group& ranks) {
    const Operand input = with_channels_last(own);
    const Statistics batch = batch_statistics("standardize", input, ranks);
    return with_statistics(normalize(input, {}, {}, batch, eps, /*relu=*/false), "standardize",
                           batch, x.where(), x.shape()[1]);
  });
}

void recompute_statistics(Module& model, const std::function<void()>& passes) {
  struct Before {
    BatchNorm& norm;
    BatchNormOptions options;
    bool was_training;
    NamedTensors state;
  };
  std::vector<Before> norms;
  for (Module* module : model.modules()) {
    if (auto* norm = dynamic_cast<BatchNorm*>(module)) {
      norms.push_back({*norm, norm->options_, norm->is_training(), norm->state_dict()});
    }
  }
  const auto restore = [&](bool failed) {
    for (const Before& before : norms) {
      // A norm that saw no batch keeps what it had.
      if (failed || before.norm.num_batches_tracked.item<std::int64_t>() == 0) {
        before.norm.load_state_dict(before.state);
      }
      before.norm.options_ = before.options;
      before.norm.train(before.was_training);
    }
  };

  for (const Before& before : norms) {
    BatchNorm& norm = before.norm;
    for (const Tensor& buffer : {norm.running_mean, norm.running_var, norm.num_batches_tracked}) {
      assign(buffer, zeros(buffer.shape(), like(buffer)));
    }
    norm.options_.momentum.reset();
    norm.train();
  }
  try {
    const NoGrad no_grad;
    passes();
  } catch (...) {
    restore(/*failed=*/true);
    throw;
  }
  restore(/*failed=*/false);
}

}  // namespace weft::nn
