// Normalisation within a sample. Each kind is one fused op on rows, and then a weight and a bias.
#include "autograd/ops/rules.h"
#include "tensor/backend.h"

namespace weft {
namespace {

// Rule of layer_norm, group_norm: dx = (g - E[g] - y·E[g·y])/√(variance + eps)
// Rule of rms_norm: dx = (g - y·E[g·y])/√(E[x²] + eps)
struct StandardizeRows {
  const char* op;
  formulas::RowNorm norm;
  Traits traits() const { return {.name = op, .save = Save::inputs, .kernel = Fused::layer_norm}; }
  std::string attributes() const { return fmt::format("eps={}", norm.eps); }
  Array forward(Arrays in) const {
    Array y = Array::empty(in[0].shape(), in[0].dtype(), in[0].device());
    if (y.size() > 0) backend(y.device()).layer_norm(norm, in[0].contiguous(), y);
    return y;
  }
  Tensor fused_backward(const Pullback& p) const {
    const Array g = array_of(p.gradient()).contiguous();
    const Array dx = Array::empty(g.shape(), g.dtype(), g.device());
    if (g.size() > 0)
      backend(g.device()).layer_norm_backward(norm, array_of(p.input(0)).contiguous(), g, dx);
    return constant(dx);
  }
  Tensor split(const Split& s) const { return s.outside(1); }
  Tensor twin(Inputs in) const {
    // Far from zero the mean is rounded coarsely, and the second subtraction makes up for that.
    const auto centre = [](const Tensor& x) { return x - mean(x, 1, {.keepdims = true}); };
    const Tensor centred = norm.centres ? centre(centre(in[0])) : in[0];
    return centred * rsqrt(mean(square(centred), 1, {.keepdims = true}) + norm.eps);
  }
};

/// What is standardised together, and how the weight and the bias meet it.
struct Layout {
  Shape rows;
  Shape parameters;
  Shape broadcast;
};

Tensor normalized(const char* op, const Operand& x, const Tensor& weight, const Tensor& bias,
                  const Layout& layout, formulas::RowNorm norm) {
  check_floating(op, meta_of(x));
  if (!(norm.eps >= 0)) fail("{}: eps must not be negative, got {}", op, norm.eps);
  const Source where = x.where();
  const Operand input = widened(x);
  const auto fitted = [&](const Tensor& parameter) {
    if (parameter.shape() != layout.parameters)
      fail("{}: needs a weight and a bias of shape {} for an input of shape {}, got {}", op,
           layout.parameters, x.shape(), parameter.shape());
    const Operand wide = widened({parameter, where});
    check_alike(op, meta_of(input), meta_of(wide));
    return reshape(wide, layout.broadcast);
  };
  const Tensor rows = apply(StandardizeRows{op, norm}, {reshape(input, layout.rows), where});
  Operand y(reshape({rows, where}, x.shape()), where);
  if (weight.defined()) y = {y * fitted(weight), where};
  if (bias.defined()) y = {y + fitted(bias), where};
  return narrowed_like(x, y);
}

Layout over_last(const char* op, const Tensor& x, const Tensor& weight) {
  const int count = weight.defined() ? std::max(weight.ndim(), 1) : 1;
  const int first = checked_dim(op, -count, x.shape());
  const Shape outer(std::vector(x.shape().begin(), x.shape().begin() + first));
  const Shape inner(std::vector(x.shape().begin() + first, x.shape().end()));
  return {{outer.elements(), inner.elements()}, inner, inner};
}

}  // namespace

Tensor layer_norm(const Operand& x, const Tensor& weight, const Tensor& bias, double eps) {
  return normalized("layer_norm", x, weight, bias, over_last("layer_norm", x, weight),
                    {.centres = true, .eps = eps});
}

Tensor rms_norm(const Operand& x, const Tensor& weight, double eps) {
  return normalized("rms_norm", x, weight, {}, over_last("rms_norm", x, weight),
                    {.centres = false, .eps = eps});
}

Tensor group_norm(const Operand& x, std::int64_t groups, const Tensor& weight, const Tensor& bias,
                  double eps) {
  if (x.ndim() < 2 || groups < 1 || x.shape()[1] % groups != 0)
    fail(
        "group_norm: needs shape [batch, channels, ...] and groups that divide the channels, got "
        "{} and {}",
        x.shape(), groups);
  const std::int64_t channels = x.shape()[1];
  Layout layout{
      {Shape{x.shape()[0], groups}.elements(), channels / groups}, {channels}, {channels}};
  for (int dim = 2; dim < x.ndim(); ++dim) {
    layout.rows[1] *= x.shape()[dim];
    layout.broadcast.push_back(1);
  }
  return normalized("group_norm", x, weight, bias, layout, {.centres = true, .eps = eps});
}

}  // namespace weft
