#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/nn/norms.h>

#include "autograd/ops/rules.h"

namespace weft::nn {
namespace {

void check_settings(const char* layer, std::int64_t width, double eps) {
  if (width < 1 || !(eps >= 0))
    fail("{}: needs a positive size and an eps from 0 up, got {} and {}", layer, width, eps);
}

void check_width(const Tensor& x, std::int64_t width) {
  if (x.ndim() == 0 || x.shape()[-1] != width)
    fail("LayerNorm: the input's last size must be {}, got shape {}", width, x.shape());
}

}  // namespace

LayerNorm::LayerNorm(std::int64_t width, LayerNormOptions options)
    : width_(width), options_(options) {
  check_settings("LayerNorm", width, options.eps);
  if (options.affine) weight = variable(ones({width}));
  if (options.affine && options.bias) bias = variable(zeros({width}));
}

Tensor LayerNorm::forward(const Tensor& x) {
  check_width(x, width_);
  return layer_norm({x, caller()}, weight, bias, options_.eps);
}

Tensor LayerNorm::for_matmul(const Operand& x) {
  check_width(x, width_);
  return call([&] { return layer_norm_for_matmul(x, weight, bias, options_.eps); }, x.where());
}

void LayerNorm::declare(Members& members) {
  members.parameter("weight", weight);
  members.parameter("bias", bias);
}

RMSNorm::RMSNorm(std::int64_t width, RMSNormOptions options) : options_(options) {
  check_settings("RMSNorm", width, options.eps);
  weight = variable(ones({width}));
}

Tensor RMSNorm::forward(const Tensor& x) { return rms_norm({x, caller()}, weight, options_.eps); }

void RMSNorm::declare(Members& members) { members.parameter("weight", weight); }

GroupNorm::GroupNorm(std::int64_t groups, std::int64_t channels, GroupNormOptions options)
    : groups_(groups), channels_(channels), options_(options) {
  check_settings("GroupNorm", channels, options.eps);
  if (groups < 1 || channels % groups != 0)
    fail("GroupNorm: the groups must divide the {} channels, got {}", channels, groups);
  if (options.affine) {
    weight = variable(ones({channels}));
    bias = variable(zeros({channels}));
  }
}

Tensor GroupNorm::forward(const Tensor& x) {
  if (x.ndim() < 2 || x.shape()[1] != channels_)
    fail("GroupNorm: needs shape [batch, {}, ...], got {}", channels_, x.shape());
  return group_norm({x, caller()}, groups_, weight, bias, options_.eps);
}

void GroupNorm::declare(Members& members) {
  members.parameter("weight", weight);
  members.parameter("bias", bias);
}

}  // namespace weft::nn
