// The op behind `BatchNorm` and `standardize`, fused and plain.
#pragma once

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

/// (x - mean) / √(variance + eps) · weight + bias for each channel, and then perhaps a ReLU.
/// The weight and bias may be undefined.
WEFT_API Tensor normalize(const Operand& x, const Tensor& weight, const Tensor& bias,
                          const Statistics& statistics, double eps, bool relu);

/// Its twin, from simple ops. It works the input's own statistics out anew.
WEFT_API Tensor plain_normalize(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                const Statistics& statistics, double eps, bool relu);

/// Counts one more batch, and moves the running statistics toward its own.
void update_running_stats(const formulas::RunningUpdate& update, const Statistics& batch,
                          const Tensor& mean, const Tensor& variance, const Tensor& batches);

}  // namespace weft::nn
