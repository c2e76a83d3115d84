// A convolution and the batch norm after it, in as few passes over the data as their modes allow.
#pragma once

#include <weft/nn/batch_norm.h>
#include <weft/nn/layers.h>

namespace weft::nn {

struct ConvolutionWithNorm {
  Conv2d& convolution;
  BatchNorm& norm;
  bool relu;

  /// norm(convolution(x)), and then perhaps a ReLU. With the ReLU, a `residual` may be added first.
  Tensor operator()(const Operand& x, const Tensor& residual = {}) const;

 private:
  bool is_inference(const Tensor& x, const Tensor& residual) const;
};

}  // namespace weft::nn
