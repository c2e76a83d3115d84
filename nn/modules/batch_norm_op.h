// The op behind `BatchNorm` and `standardize`, fused and plain.
#pragma once

#include <weft/autograd/ops.h>
#include <weft/dist/group.h>

#include "tensor/kernels/normalization.h"

namespace weft::nn {

/// Each channel's mean and biased variance, as f64 constants.
struct Statistics {
  Tensor mean;
  Tensor variance;
  /// The values behind each, on all ranks together.
  std::int64_t count = 0;
  /// Whether they are those of the input itself, over `group`, so that the gradient flows through
  /// them too.
  bool of_input = false;
  dist::Group group = {};
};

/// The statistics of the global batch. This is a collective.
WEFT_API Statistics batch_statistics(const char* op, const Operand& x, const dist::Group& group);

/// (x - mean) / √(variance + eps) · weight + bias for each channel, plus the residual, and then
/// perhaps a ReLU. The weight, the bias and the residual may be undefined. A residual has the shape
/// and dtype of x, and needs the ReLU.
WEFT_API Tensor normalize(const Operand& x, const Tensor& weight, const Tensor& bias,
                          const Statistics& statistics, double eps, bool relu,
                          const Tensor& residual = {});

/// `normalize(conv2d(x, filters, options), ...)` by fixed statistics, in one pass. It is meant for
/// inference; a gradient goes through those two ops.
WEFT_API Tensor convolve_and_normalize(const Operand& x, const Tensor& filters,
                                       ConvolutionOptions options, const Tensor& weight,
                                       const Tensor& bias, const Statistics& statistics, double eps,
                                       bool relu, const Tensor& residual);

/// Its twin, from simple ops. It works the input's own statistics out anew.
WEFT_API Tensor plain_normalize(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                const Statistics& statistics, double eps, bool relu,
                                const Tensor& residual = {});

/// Counts one more batch, and moves the running statistics toward its own.
void update_running_stats(const formulas::RunningUpdate& update, const Statistics& batch,
                          const Tensor& mean, const Tensor& variance, const Tensor& batches);

}  // namespace weft::nn
