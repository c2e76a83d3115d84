#include "nn/modules/batch_norm_op.h"

#include <weft/autograd/factories.h>
#include <weft/dist/collectives.h>

#include <numeric>

#include "autograd/engine/recomputation.h"
#include "autograd/engine/variable.h"
#include "autograd/ops/rules.h"
#include "dist/collectives/counted.h"
#include "dist/group_impl.h"
#include "tensor/backend.h"
#include "tensor/kernels/bfloat16.h"

namespace weft::nn {
namespace {

Shape rows_shape(const Shape& shape) {
  Shape rows{1, shape[1]};
  for (int dim = 0; dim < shape.size(); ++dim) rows[0] *= dim == 1 ? 1 : shape[dim];
  return rows;
}

/// [batch, channels, ...] as contiguous [rows, channels]: a view, if it is channels-last.
Array as_rows(const Array& x) {
  return x.permute(channels_last(x.ndim())).contiguous().reshape(rows_shape(x.shape()));
}

Array channels_last_like(const Array& x) {
  return Array::empty(x.shape(), channels_last(x.ndim()), x.dtype(), x.device());
}

Array empty_sums(const Array& x) { return Array::empty({2, x.shape()[1]}, DType::f64, x.device()); }

/// Row `index` of the last two dimensions.
Tensor row(const Tensor& pairs, int index) {
  return flatten(slice(pairs, -2, index, index + 1), -2);
}

/// Each channel's mean and biased variance on this rank, as f64 [2, channels].
struct ChannelMoments {
  Traits traits() const {
    return {
        .name = "batch_norm_stats", .derivative = Derivative::none, .kernel = Fused::batch_norm};
  }
  Array forward(Arrays in) const {
    Array moments = empty_sums(in[0]);
    backend(moments.device()).batch_norm_stats(as_rows(in[0]), moments);
    return moments;
  }
  Tensor twin(Inputs in) const {
    const Tensor moved = permute(detach(in[0]).to(DType::f64), channels_last(in[0].ndim()));
    const Tensor rows = reshape(moved, rows_shape(in[0].shape()));
    if (rows.shape()[0] == 0) return zeros({2, rows.shape()[1]}, like(rows));
    return stack({mean(rows, 0), var(rows, 0, {.correction = 0})});
  }
};

Statistics measure(const char* op, const Operand& x, const dist::Group& group) {
  const Tensor moments = apply(ChannelMoments{}, x);
  std::int64_t count = rows_shape(x.shape())[0];
  Tensor mean = row(moments, 0);
  Tensor variance = row(moments, 1);

  if (const auto& ranks = dist::GroupImpl::of(group)) {
    dist::Call call =
        dist::call_on(op, as_rows(array_of(x)), is_recorded(x), x.where(), /*any_rows=*/true);
    call.count = count;
    // The count goes along on the device too, so that nothing need be uploaded.
    const Tensor own =
        cat({moments, full({1, mean.size()}, static_cast<double>(count), like(mean))});
    const auto [all, counts] = ranks->communicator().all_stack(call, array_of(own));
    count = std::reduce(counts.begin(), counts.end());
    // The ranks' moments merge about the global mean. A mean of squares would cancel.
    const Tensor shares =
        row(constant(all), 2) / static_cast<double>(std::max<std::int64_t>(count, 1));
    const Tensor means = row(constant(all), 0);
    mean = sum(shares * means, 0);
    variance = sum(shares * (row(constant(all), 1) + square(means - mean)), 0);
  }
  if (count == 1) {
    fail("{}: needs more than one value for each channel in the global batch, got shape {}", op,
         x.shape());
  }
  // With no values at all, any variance will do that keeps the gradients finite.
  return {mean, count == 0 ? variance + 1 : variance, count, true, group};
}

/// The inputs of `Normalize` as the kernels take them, for a result with that many channels.
Normalization normalization(Arrays in, std::int64_t channels, double eps, bool relu) {
  const auto per_channel = [&](std::size_t index, DType dtype) {
    if (!in.inputs[index].defined()) return Array();
    check_device("BatchNorm", in[0], in[index]);
    return in[index].to(dtype).broadcast_to({channels}).contiguous();
  };
  const DType dtype = computed(in[0].dtype());
  const bool has_residual = in.inputs[5].defined();
  if (has_residual) check_alike("BatchNorm", in[0], in[5]);
  return {per_channel(3, DType::f64),
          per_channel(4, DType::f64),
          per_channel(1, dtype),
          per_channel(2, dtype),
          eps,
          relu,
          has_residual ? as_rows(in[5]) : Array()};
}

// Rule of batch_norm: with â = (a - mean)/σ: da = b·(g - E[g] - â·E[g·â])/σ, db = Σ g·â, dc = Σ g
// The weight is b, the bias c, σ is √(variance + eps), and g is first taken back through the ReLU.
// Σ is over this rank's rows. E is the mean over all ranks' rows, or 0 for fixed statistics.
struct Normalize {  // of x, the weight, the bias, the mean, the variance and the residual
  double eps;
  bool relu;
  bool has_residual;
  /// The values behind the statistics, if those are the input's own.
  std::optional<std::int64_t> count;
  dist::Group group;
  bool communicates;
  Source where;

  Traits traits() const {
    return {"batch_norm",      has_residual ? Save::everything : Save::inputs,
            Autocast::none,    Derivative::by_rule,
            Fused::batch_norm, communicates ? dist::GroupImpl::of(group) : nullptr};
  }
  std::string attributes() const {
    return fmt::format("eps={}, relu={}, training={}", eps, relu, count.has_value());
  }
  Array forward(Arrays in) const {
    Array y = channels_last_like(in[0]);
    const Array rows = as_rows(y);
    Normalization norm = normalization(in, y.shape()[1], eps, relu);
    if (has_residual && in.auxiliary != nullptr && y.dtype() == DType::bf16 &&
        y.shape()[1] % 8 == 0 && has_fused(y.device(), Fused::relu_bits)) {
      norm.relu_bits = Array::empty({rows.shape()[0], y.shape()[1] / 8}, DType::u8, y.device());
      *in.auxiliary = norm.relu_bits;
    }
    backend(y.device()).batch_norm(norm, as_rows(in[0]), rows);
    return y;
  }
  Contributions fused_backward(const Pullback& p) const {
    const std::array saved{p.input(0), p.input(1), p.input(2), p.input(3), p.input(4), Tensor()};
    const Arrays in{saved};
    const Normalization norm = normalization(in, in[0].shape()[1], eps, relu && !has_residual);
    const Array rows = as_rows(in[0]);
    Array g = as_rows(array_of(p.gradient()));
    const Tensor sums = constant(empty_sums(in[0]));
    const Array masked = has_residual ? channels_last_like(in[0]) : Array();
    const ReluMask mask =
        has_residual ? ReluMask{as_rows(array_of(p.output())), as_rows(masked), p.auxiliary()}
                     : ReluMask{};
    backend(g.device()).batch_norm_sums(norm, rows, g, mask, array_of(sums));
    if (has_residual) g = mask.masked;

    const auto to_input = [&] {
      const std::int64_t values = count.value_or(0);
      const Tensor global =
          values == 0
              ? sums
              : dist::all_reduce_counted("batch_norm's gradient", {sums, where}, 0, group).sum;
      const Array dx = channels_last_like(in[0]);
      backend(g.device()).batch_norm_backward(norm, rows, g, array_of(global), values, as_rows(dx));
      return constant(dx);
    };
    const Tensor narrow =
        p.wants(1) || p.wants(2) ? sums.to(p.meta(p.wants(1) ? 1 : 2).dtype()) : Tensor();
    const auto none = [] { return Tensor(); };
    return p.each(
        to_input, [&] { return row(narrow, 1); }, [&] { return row(narrow, 0); }, none, none,
        [&] { return constant(masked); });
  }
  Tensor twin(Inputs in) const {
    return plain_normalize(in[0], in[1], in[2],
                           {in[3], in[4], count.value_or(0), count.has_value(), group}, eps, relu,
                           in[5]);
  }
};

// Rule of conv2d_batch_norm: the two ops run again, and their rules take over
struct ConvolveAndNormalize {  // of the inputs of `Normalize`, and the filters
  ConvolutionOptions options;
  double eps;
  bool relu;
  bool rounds_filters;  // from f32 to bf16, which the backend may then do once for many calls

  Traits traits() const {
    return {"conv2d_batch_norm", Save::inputs, Autocast::none, Derivative::by_rule,
            Fused::batch_norm};
  }
  std::string attributes() const {
    return fmt::format("{}, eps={}, relu={}", to_string(options), eps, relu);
  }
  Array forward(Arrays in) const {
    const Shape shape = conv2d_shape(in.inputs[0], in.inputs[6], options);
    if (in[0].size() == 0 || shape.elements() == 0) return array_of(twin(in.inputs));
    if (!rounds_filters) check_alike("conv2d", in[0], in[6]);
    check_floating("conv2d", in[0]);
    Array y = Array::empty(shape, channels_last(4), in[0].dtype(), in[0].device());
    backend(y.device())
        .convolve_and_normalize(
            {in[0].laid_out(channels_last(4)), in[6].laid_out(channels_last(4)), y, options.stride,
             options.padding, options.dilation, options.groups},
            normalization(in, shape[1], eps, relu));
    return y;
  }
  Tensor twin(Inputs in) const {
    const Tensor filters = rounds_filters ? in[6].to(DType::bf16) : in[6];
    return normalize(conv2d(in[0], filters, options), in[1], in[2], {in[3], in[4]}, eps, relu,
                     in[5]);
  }
};

}  // namespace

Statistics batch_statistics(const char* op, const Operand& x, const dist::Group& group) {
  dist::check_whole_batch(op);
  if (context().active.tracer != nullptr)
    fail("trace: {} uses the batch's statistics; call eval() first", op);
  return Recomputation::once([&] { return measure(op, x, group); });
}

Tensor normalize(const Operand& x, const Tensor& weight, const Tensor& bias,
                 const Statistics& statistics, double eps, bool relu, const Tensor& residual) {
  const bool of_input = statistics.of_input;
  const Normalize primitive{eps,
                            relu,
                            residual.defined(),
                            of_input ? std::optional(statistics.count) : std::nullopt,
                            statistics.group,
                            of_input && is_recorded(x),
                            x.where()};
  return apply(primitive, x, weight, bias, statistics.mean, statistics.variance, residual);
}

Tensor convolve_and_normalize(const Operand& x, const Tensor& filters, ConvolutionOptions options,
                              const Tensor& weight, const Tensor& bias,
                              const Statistics& statistics, double eps, bool relu,
                              const Tensor& residual) {
  const Tensor input = autocast(Autocast::bf16, std::array<Tensor, 1>{x}, x.where())[0];
  const bool rounds = context().autocasts && input.dtype() == DType::bf16 &&
                      filters.dtype() == DType::f32 && filters.device() == x.device();
  return apply(ConvolveAndNormalize{options, eps, relu, rounds}, {input, x.where()}, weight, bias,
               statistics.mean, statistics.variance, residual, filters);
}

Tensor plain_normalize(const Tensor& x, const Tensor& weight, const Tensor& bias,
                       const Statistics& statistics, double eps, bool relu,
                       const Tensor& residual) {
  if (x.dtype() == DType::bf16)
    return plain_normalize(widened(x), widened(weight), widened(bias), statistics, eps, relu,
                           widened(residual))
        .to(DType::bf16);
  const Tensor moved = permute(x, channels_last(x.ndim()));
  const Tensor rows = reshape(moved, rows_shape(x.shape()));
  const dist::Group& group = statistics.group;
  const Tensor centred =
      rows - (statistics.of_input ? dist::batch_mean(rows, group) : statistics.mean.to(x.dtype()));
  const Tensor variance = statistics.of_input ? dist::batch_mean(square(centred), group)
                                              : statistics.variance.to(x.dtype());
  Tensor y = centred / sqrt(variance + eps);
  if (weight.defined()) y = y * weight.to(x.dtype());
  if (bias.defined()) y = y + bias.to(x.dtype());
  y = permute(reshape(y, moved.shape()), inverse(channels_last(x.ndim())));
  if (residual.defined()) y = y + residual;
  return relu ? weft::relu(y) : y;
}

void update_running_stats(const formulas::RunningUpdate& update, const Statistics& batch,
                          const Tensor& mean, const Tensor& variance, const Tensor& batches) {
  if (Backend& kernels = backend(mean.device()); kernels.has(Fused::batch_norm)) {
    return kernels.update_running_stats(update, array_of(batch.mean), array_of(batch.variance),
                                        {mutate(mean), mutate(variance), mutate(batches)});
  }
  assign(batches, batches + 1);
  const Tensor count = reshape(batches, {}).to(DType::f64);
  const Tensor share = update.momentum < 0 ? 1 / count : full_like(count, update.momentum);
  const auto move = [&](const Tensor& running, const Tensor& target) {
    const Tensor old = running.to(DType::f64);
    const Tensor moved = (1 - share) * old + share * target;
    assign(running, update.skips_overflow
                        ? where(is_finite(batch.mean + batch.variance), moved, old)
                        : moved);
  };
  move(mean, batch.mean);
  move(variance, batch.variance * (update.rows / (update.rows - 1)));
}

}  // namespace weft::nn
