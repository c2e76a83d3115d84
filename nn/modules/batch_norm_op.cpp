#include "nn/modules/batch_norm_op.h"

#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>

#include <numeric>

#include "autograd/engine/autocast.h"
#include "autograd/engine/recomputation.h"
#include "dist/collectives/counted.h"
#include "dist/grad_sync/exact_chunk.h"
#include "dist/group_impl.h"
#include "tensor/backend.h"
#include "tensor/compute.h"
#include "tensor/fail.h"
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

Array channels_last_like(const Tensor& x) {
  return Array::empty(x.shape(), channels_last(x.ndim()), x.dtype(), x.device());
}

/// A number for each channel of `x`, as the kernels take them.
Array per_channel(const Tensor& values, const Tensor& x, DType dtype) {
  if (!values.defined()) return {};
  check_device("BatchNorm", array_of(x), array_of(values));
  return array_of(values).to(dtype).broadcast_to({x.shape()[1]}).contiguous();
}

Array empty_sums(const Tensor& x) {
  return Array::empty({2, x.shape()[1]}, DType::f64, x.device());
}

/// Row `index` of the last two dimensions.
Tensor row(const Tensor& pairs, int index) {
  return flatten(slice(pairs, -2, index, index + 1), -2);
}

Statistics measure(const char* op, const Operand& x, const dist::Group& group) {
  const Array rows = as_rows(array_of(x));
  const Array moments = empty_sums(x);
  backend(x.device()).batch_norm_stats(rows, moments);
  std::int64_t count = rows.shape()[0];
  Tensor mean = row(constant(moments), 0);
  Tensor variance = row(constant(moments), 1);

  if (const auto& reducer = dist::GroupImpl::of(group)) {
    dist::Call call = dist::call_on(op, rows, is_recorded(x), x.where(), /*any_rows=*/true);
    call.count = count;
    // The count goes along on the device too, so that nothing need be uploaded.
    const Tensor own =
        cat({constant(moments), full({1, mean.size()}, static_cast<double>(count), like(mean))});
    const auto [all, counts] = reducer->communicator().all_stack(call, array_of(own));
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

}  // namespace

// Rule of channels_last: dx = g, since only the order in memory changes
Operand with_channels_last(const Operand& x) {
  const Dims order = channels_last(x.ndim());
  if (array_of(x).is_laid_out(order)) return x;
  return {record("channels_last", x.where(), array_of(x).laid_out(order), {x}, Save::nothing,
                 [](const Pullback& p) { return Contributions{p.gradient()}; }),
          x.where()};
}

Statistics batch_statistics(const char* op, const Operand& x, const dist::Group& group) {
  dist::ExactChunk::refuse(op);
  return Recomputation::once([&] { return measure(op, x, group); });
}

// Rule of batch_norm: with â = (a - mean)/σ: da = b·(g - E[g] - â·E[g·â])/σ, db = Σ g·â, dc = Σ g
// The weight is b, the bias c, σ is √(variance + eps), and g is first taken back through the ReLU.
// Σ is over this rank's rows. E is the mean over all ranks' rows, or 0 for fixed statistics.
Tensor normalize(const Operand& x, const Tensor& weight, const Tensor& bias,
                 const Statistics& statistics, double eps, bool relu) {
  const Normalization norm{per_channel(statistics.mean, x, DType::f64),
                           per_channel(statistics.variance, x, DType::f64),
                           per_channel(weight, x, computed(x.dtype())),
                           per_channel(bias, x, computed(x.dtype())),
                           eps,
                           relu};
  const Array y = channels_last_like(x);
  backend(x.device()).batch_norm(norm, as_rows(array_of(x)), as_rows(y));

  const DType parameters = (weight.defined() ? weight : bias.defined() ? bias : x).dtype();
  const auto rule = [=, where = x.where()](const Pullback& p) {
    if (Recording::is_on()) {
      return p.through([&](const std::vector<Tensor>& in) {
        return plain_normalize(in[0], in[1], in[2], statistics, eps, relu);
      });
    }
    const Tensor input = p.input(0);
    const Array rows = as_rows(array_of(input));
    const Array g = as_rows(array_of(p.gradient()));
    const Tensor sums = constant(empty_sums(input));
    backend(g.device()).batch_norm_sums(norm, rows, g, array_of(sums));

    const auto input_share = [&] {
      const std::int64_t count = statistics.of_input ? statistics.count : 0;
      const Tensor global = count == 0
                                ? sums
                                : dist::all_reduce_counted("batch_norm's gradient", {sums, where},
                                                           0, statistics.group)
                                      .sum;
      const Array dx = channels_last_like(input);
      backend(g.device()).batch_norm_backward(norm, rows, g, array_of(global), count, as_rows(dx));
      return constant(dx);
    };
    const Tensor narrow = p.wants(1) || p.wants(2) ? sums.to(parameters) : Tensor();
    return p.each(
        input_share, [&] { return row(narrow, 1); }, [&] { return row(narrow, 0); });
  };
  Tensor result = record("batch_norm", x.where(), y, {x, weight, bias}, Save::inputs, rule);
  return statistics.of_input && is_recorded(x) ? dist::as_collective(result, statistics.group)
                                               : result;
}

Tensor plain_normalize(const Tensor& x, const Tensor& weight, const Tensor& bias,
                       const Statistics& statistics, double eps, bool relu) {
  if (x.dtype() == DType::bf16)
    return plain_normalize(widened(x), widened(weight), widened(bias), statistics, eps, relu)
        .to(DType::bf16);
  const Tensor moved = permute(x, channels_last(x.ndim()));
  const Tensor rows = reshape(moved, rows_shape(x.shape()));
  const dist::Group& group = statistics.group;
  const Tensor centred =
      rows - (statistics.of_input ? dist::batch_mean(rows, group) : statistics.mean.to(x.dtype()));
  const Tensor variance = statistics.of_input ? dist::batch_mean(square(centred), group)
                                              : statistics.variance.to(x.dtype());
  Tensor y = centred / sqrt(variance + eps);
  if (weight.defined()) y = y * weight;
  if (bias.defined()) y = y + bias;
  if (relu) y = weft::relu(y);
  return permute(reshape(y, moved.shape()), inverse(channels_last(x.ndim())));
}

}  // namespace weft::nn
