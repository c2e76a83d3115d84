#include "nn/modules/convolution_with_norm.h"

#include <weft/autograd/scopes.h>

#include "autograd/ops/rules.h"
#include "nn/modules/batch_norm_op.h"

namespace weft::nn {
namespace {

/// Whether the norm's kernel can add `residual` to `y`: each rank holds the same rows of both.
bool can_add(const Tensor& y, const Tensor& residual) {
  if (y.shape() != residual.shape() || y.dtype() != residual.dtype()) return false;
  if (!is_global(y) || !is_global(residual)) return is_global(y) == is_global(residual);
  return layout_of(y).dim == 0 && layout_of(y) == layout_of(residual);
}

}  // namespace

/// Whether the two can be one op. Arguments that do not fit are left to the layers' own errors.
bool ConvolutionWithNorm::is_inference(const Tensor& x, const Tensor& residual) const {
  const Tensor& filters = convolution.weight;
  const std::array inputs{x, residual, filters, norm.weight, norm.bias};
  if (norm.is_training() || convolution.bias.defined() ||
      std::ranges::any_of(inputs, is_recorded) || std::ranges::any_of(inputs, is_global) ||
      norm.running_mean.dtype() != filters.dtype())
    return false;
  const Shape shape = conv2d_shape(x, filters, convolution.convolution());
  const bool narrows = MixedPrecision::is_on() && filters.dtype() == DType::f32;
  const DType dtype = narrows ? DType::bf16 : filters.dtype();
  return shape[1] == norm.running_mean.size() &&
         (!residual.defined() || (residual.shape() == shape && residual.dtype() == dtype));
}

Tensor ConvolutionWithNorm::operator()(const Operand& x, const Tensor& residual) const {
  const Source where = x.where();
  if (is_inference(x, residual)) {
    const auto both = [&] {
      return convolve_and_normalize(
          x, convolution.weight, convolution.convolution(), norm.weight, norm.bias,
          {detach(norm.running_mean), detach(norm.running_var)}, norm.options_.eps, relu, residual);
    };
    return convolution.call([&] { return norm.call(both, where); }, where);
  }
  const Operand y(convolution(x), where);
  if (residual.defined() && !can_add(y, residual)) return add_relu({norm(y), where}, residual);
  return norm.call([&] { return norm.compute(y, relu, residual); }, where);
}

}  // namespace weft::nn
