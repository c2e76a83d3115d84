// Normalisation within a sample. Each kind is one fused op.
#include "autograd/ops/rules.h"
#include "tensor/backend.h"

namespace weft {
namespace {

LayerNormalization normalization(formulas::RowNorm norm, const Tensor& weight, const Tensor& bias) {
  const auto dense = [](const Tensor& x) {
    return x.defined() ? array_of(x).contiguous() : Array();
  };
  return {norm, dense(weight), dense(bias)};
}

Tensor split_by_samples(const Split& s) {
  if (!is_global(s.input(0)) || layout_of(s.input(0)).dim != 0) return {};
  return s.led_by(0).global(s.led_by(0).local({0, {}, {}}), 0);
}

// Rule of layer_norm, group_norm: with â = (a - mean)/σ: da = (g·b - E[g·b] - â·E[g·b·â])/σ
// Rule of rms_norm: with â = a/σ: da = (g·b - â·E[g·b·â])/σ
// σ is √(variance + eps), or √(E[a²] + eps). The weight b gets Σ g·â, and the bias c gets Σ g.
struct NormalizeRows {  // of x [rows, size], and a weight and a bias [size] that may be undefined
  const char* op;
  formulas::RowNorm norm;
  DType result;
  Traits traits() const {
    return {op, Save::inputs, Autocast::none, Derivative::by_rule, Fused::layer_norm};
  }
  std::string attributes() const { return fmt::format("eps={}", norm.eps); }
  Array forward(Arrays in) const {
    Array y = Array::empty(in[0].shape(), result, in[0].device());
    if (y.size() > 0)
      backend(y.device())
          .layer_norm(normalization(norm, in.inputs[1], in.inputs[2]), in[0].contiguous(), y);
    return y;
  }
  Contributions fused_backward(const Pullback& p) const {
    const Array x = array_of(p.input(0)).contiguous();
    const Array dx = Array::empty_like(x);
    const Array sums =
        p.wants(1) || p.wants(2)
            ? Array::empty({2, x.shape()[1]}, p.meta(p.wants(1) ? 1 : 2).dtype(), x.device())
            : Array();
    if (x.size() > 0) {
      backend(x.device())
          .layer_norm_backward(normalization(norm, p.input(1), {}), x,
                               array_of(p.gradient()).contiguous(), dx, sums);
    } else if (sums.defined()) {
      fill_into(0, sums);
    }
    const auto row = [&](int i) {
      return constant(sums.slice(0, i, i + 1).reshape({x.shape()[1]}));
    };
    return p.each([&] { return constant(dx); }, [&] { return row(1); }, [&] { return row(0); });
  }
  Tensor split(const Split& s) const { return split_by_samples(s); }
  Tensor twin(Inputs in) const {
    // Far from zero the mean is rounded coarsely, and the second subtraction makes up for that.
    const auto centre = [](const Tensor& x) { return x - mean(x, 1, {.keepdims = true}); };
    const Tensor wide = widened(in[0]);
    const Tensor centred = norm.centres ? centre(centre(wide)) : wide;
    Tensor y = centred * rsqrt(mean(square(centred), 1, {.keepdims = true}) + norm.eps);
    if (in[1].defined()) y = y * in[1];
    if (in[2].defined()) y = y + in[2];
    return y.to(result);
  }
};

struct GroupNorm {  // of x [images, channels, ...], and a weight and a bias [channels], as above
  std::int64_t groups;
  formulas::RowNorm norm;
  Source where;
  Traits traits() const {
    return {"group_norm", Save::inputs, Autocast::none, Derivative::by_rule, Fused::group_norm};
  }
  std::string attributes() const { return fmt::format("groups={}, eps={}", groups, norm.eps); }
  static Dims order_of(const Array& x) {
    return x.is_laid_out(channels_last(x.ndim())) ? channels_last(x.ndim()) : row_major(x.ndim());
  }
  static Array by_pixels(const Array& x) {
    return x.reshape({x.shape()[0], x.shape()[1], x.size() / x.shape()[0] / x.shape()[1]});
  }
  Array forward(Arrays in) const {
    if (in[0].size() == 0) return in[0];
    const Array x = in[0].laid_out(order_of(in[0]));
    Array y = Array::empty_like(x);
    backend(x.device())
        .group_norm(normalization(norm, in.inputs[1], in.inputs[2]), groups, by_pixels(x),
                    by_pixels(y));
    return y;
  }
  Contributions fused_backward(const Pullback& p) const {
    if (p.gradient().size() == 0) return p.through_twin();
    const Dims order = order_of(p.meta(0));
    const Array x = array_of(p.input(0)).laid_out(order);
    const Array dx = Array::empty_like(x);
    const Array sums = Array::empty({2, x.shape()[0], x.shape()[1]}, DType::f64, x.device());
    backend(x.device())
        .group_norm_backward(normalization(norm, p.input(1), {}), groups, by_pixels(x),
                             by_pixels(array_of(p.gradient()).laid_out(order)), by_pixels(dx),
                             sums);
    const auto total = [&](int i) { return sum(select(constant(sums), 0, i), 0).to(x.dtype()); };
    return p.each([&] { return constant(dx); }, [&] { return total(1); }, [&] { return total(0); });
  }
  Tensor split(const Split& s) const { return split_by_samples(s); }
  Tensor twin(Inputs in) const {
    const Shape& shape = in[0].shape();
    Shape rows{Shape{shape[0], groups}.elements(), shape[1] / groups};
    Shape per_channel{shape[1]};
    for (int dim = 2; dim < shape.size(); ++dim) {
      rows[1] *= shape[dim];
      per_channel.push_back(1);
    }
    const NormalizeRows each{"group_norm", norm, in[0].dtype()};
    const Operand matrix(reshape({in[0], where}, rows), where);
    Operand y(reshape({apply(each, matrix, Tensor(), Tensor()), where}, shape), where);
    if (in[1].defined()) y = {y * reshape({in[1], where}, per_channel), where};
    return in[2].defined() ? y + reshape({in[2], where}, per_channel) : Tensor(y);
  }
};

/// A weight or a bias of that `shape`, in the dtype that `x` is computed in. It may be undefined.
Tensor checked(const char* op, const Operand& x, const Tensor& parameter, const Shape& shape) {
  if (!parameter.defined()) return {};
  if (parameter.shape() != shape)
    fail("{}: needs a weight and a bias of shape {} for an input of shape {}, got {}", op, shape,
         x.shape(), parameter.shape());
  Tensor wide = widened({parameter, x.where()});
  const bool is_mixed = x.dtype() == DType::bf16 && wide.dtype() == DType::f32;
  (is_mixed ? check_device : check_alike)(op, meta_of(x), meta_of(wide));
  return wide;
}

void check_input(const char* op, const Tensor& x, double eps) {
  check_floating(op, meta_of(x));
  if (!(eps >= 0)) fail("{}: eps must not be negative, got {}", op, eps);
}

/// Under autocast, a norm gives f32.
DType usual_result(const Tensor& x) {
  return x.dtype() == DType::bf16 && MixedPrecision::is_on() ? DType::f32 : x.dtype();
}

/// Normalises over the last dimension, or over as many as the weight has.
Tensor over_last(const NormalizeRows& rows, const Operand& x, const Tensor& weight,
                 const Tensor& bias) {
  const int count = weight.defined() ? std::max(weight.ndim(), 1) : 1;
  const int first = checked_dim(rows.op, -count, x.shape());
  check_input(rows.op, x, rows.norm.eps);
  const Shape outer(std::vector(x.shape().begin(), x.shape().begin() + first));
  const Shape inner(std::vector(x.shape().begin() + first, x.shape().end()));
  const Source where = x.where();
  const auto flat = [&](const Tensor& parameter) {
    const Tensor wide = checked(rows.op, x, parameter, inner);
    return wide.defined() && count > 1 ? flatten({wide, where}) : wide;
  };
  const Operand matrix(reshape(x, {outer.elements(), inner.elements()}), where);
  return reshape({apply(rows, matrix, flat(weight), flat(bias)), where}, x.shape());
}

}  // namespace

Tensor layer_norm(const Operand& x, const Tensor& weight, const Tensor& bias, double eps) {
  return over_last({"layer_norm", {.centres = true, .eps = eps}, usual_result(x)}, x, weight, bias);
}

Tensor layer_norm_for_matmul(const Operand& x, const Tensor& weight, const Tensor& bias,
                             double eps) {
  const DType result = x.dtype() == DType::f32 && MixedPrecision::is_on() ? DType::bf16 : x.dtype();
  return over_last({"layer_norm", {.centres = true, .eps = eps}, result}, x, weight, bias);
}

Tensor rms_norm(const Operand& x, const Tensor& weight, double eps) {
  return over_last({"rms_norm", {.centres = false, .eps = eps}, usual_result(x)}, x, weight, {});
}

Tensor group_norm(const Operand& x, std::int64_t groups, const Tensor& weight, const Tensor& bias,
                  double eps) {
  if (x.ndim() < 2 || groups < 1 || x.shape()[1] % groups != 0)
    fail(
        "group_norm: needs shape [batch, channels, ...] and groups that divide the channels, got "
        "{} and {}",
        x.shape(), groups);
  check_input("group_norm", x, eps);
  const Shape channels{x.shape()[1]};
  const std::array<Tensor, 3> in{widened(x), checked("group_norm", x, weight, channels),
                                 checked("group_norm", x, bias, channels)};
  const GroupNorm fused{groups, {.centres = true, .eps = eps}, x.where()};
  // The kernels' work for each channel pays only if that has a few pixels.
  const bool suits = Shape(std::vector(x.shape().begin() + 2, x.shape().end())).elements() >= 4;
  return narrowed_like(x, suits ? apply(fused, x.where(), in) : fused.twin(in));
}

}  // namespace weft
