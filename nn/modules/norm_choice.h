// The norms of built-in models.
#pragma once

#include <weft/nn/batch_norm.h>
#include <weft/nn/layers.h>
#include <weft/nn/norms.h>
#include <weft/nn/sequential.h>

#include <numeric>
#include <typeinfo>

#include "autograd/ops/rules.h"
#include "nn/modules/convolution_with_norm.h"

namespace weft::nn {

inline GroupNorm usual_group_norm(std::int64_t channels) {
  return {std::gcd(channels, 8), channels};
}

inline std::unique_ptr<Module> make_norm(Norm norm, std::int64_t channels) {
  if (norm == Norm::group) return std::make_unique<GroupNorm>(usual_group_norm(channels));
  return std::make_unique<BatchNorm>(channels);
}

inline void add_norm(Sequential& layers, Norm norm, std::int64_t channels) {
  if (norm == Norm::group) layers.add(usual_group_norm(channels));
  if (norm == Norm::batch) layers.add(BatchNorm(channels));
}

/// relu(norm(convolution(x)) + residual), where the residual may be undefined.
inline Tensor with_relu(Conv2d& convolution, Module& norm, const Operand& x,
                        const Tensor& residual = {}) {
  if (typeid(norm) == typeid(BatchNorm))
    return ConvolutionWithNorm{convolution, static_cast<BatchNorm&>(norm), true}(x, residual);
  const Operand y(norm({convolution(x), x.where()}), x.where());
  return residual.defined() ? add_relu(y, residual) : relu(y);
}

}  // namespace weft::nn
