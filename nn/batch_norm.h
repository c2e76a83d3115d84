// Normalisation by the statistics of the global batch.
#pragma once

#include <weft/nn/module.h>

#include <optional>

namespace weft::nn {

struct BatchNormOptions {
  double eps = 1e-5;
  /// A batch's weight in the running statistics. If empty, all batches weigh the same.
  std::optional<double> momentum = 0.1;
  /// Whether there is a weight and a bias.
  bool affine = true;
};

/// Normalises each channel of [batch, channels, ...]: in training by the statistics of the global
/// batch, and in evaluation by their running averages. On a global tensor, or once replicated, it
/// is a SyncBatchNorm: a collective in training, which every rank must call, if only with zero
/// rows.
class WEFT_API BatchNorm : public Cloneable<BatchNorm> {
 public:
  explicit BatchNorm(std::int64_t channels, BatchNormOptions options = {});
  Tensor forward(const Tensor& x) override;
  BatchNorm blank() const;

  /// relu(forward(x)), in one pass over the data.
  Tensor with_relu(const Operand& x);

  Tensor weight;
  Tensor bias;
  Tensor running_mean;
  Tensor running_var;
  Tensor num_batches_tracked;

 protected:
  void declare(Members& members) override;

 private:
  friend void recompute_statistics(Module& model, const std::function<void()>& passes);
  friend struct ConvolutionWithNorm;
  Tensor compute(const Operand& x, bool relu, const Tensor& residual = {});
  Tensor compute_own_rows(const Operand& x, const dist::Group& ranks, bool relu,
                          const Tensor& residual);

  BatchNormOptions options_;
  bool has_seen_own_rows_ = false;  // in a clone, whose ranks then differed
};

/// Gives each channel of [batch, channels, ...] mean 0 and biased variance 1 over the global batch.
WEFT_API Tensor standardize(const Operand& x, const dist::Group& group, double eps = 1e-5);

/// Replaces the running statistics of the model's batch norms by their means over the batches that
/// `passes` runs through it. Those run in training mode, without gradients.
WEFT_API void recompute_statistics(Module& model, const std::function<void()>& passes);

}  // namespace weft::nn
