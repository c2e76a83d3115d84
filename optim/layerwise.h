// Layer-wise optimizers, which look at each parameter as a whole. A parameter group opts out of
// that with `{.adapt = false}`, as is usual for biases and the weights of norms.
#pragma once

#include <weft/optim/optimizer.h>

namespace weft::optim {

struct LARSOptions {
  double lr = 1;
  double momentum = 0.9;
  double weight_decay = 0;
  double trust = 1e-3;

  // The published implementations differ in these.

  /// Added to the denominator of the trust ratio.
  double eps = 0;
  /// Multiplies the momentum buffer by lr, as `SGD` does, and not what goes into it.
  bool lr_after_momentum = false;
  /// Takes ‖g + weight_decay · w‖ as the denominator.
  bool decay_in_norm = false;
  /// LARC: a parameter's own learning rate is min(trust ratio, lr), and not their product.
  bool clip = false;
};

/// LARS (You, Gitman and Ginsburg, 2017): SGD in which each parameter has its own learning rate.
/// That is lr · trust · ‖w‖ / (‖g‖ + weight_decay · ‖w‖), or just lr where a norm is 0. By
/// default it goes into the momentum buffer, as in the paper.
class WEFT_API LARS : public Optimizer {
 public:
  explicit LARS(const std::vector<Tensor>& parameters, LARSOptions options = {});

 private:
  void update(const Slot& slot, const Tensor& gradient) override;
  LARSOptions options_;
};

struct LAMBOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-6;
  double weight_decay = 1e-2;
};

/// LAMB (You et al., 2020): AdamW's step, scaled to the norm lr · ‖w‖ unless a norm is 0.
class WEFT_API LAMB : public Optimizer {
 public:
  explicit LAMB(const std::vector<Tensor>& parameters, LAMBOptions options = {});

 private:
  void update(const Slot& slot, const Tensor& gradient) override;
  LAMBOptions options_;
};

struct MuonOptions {
  double lr = 0.02;
  double momentum = 0.95;
  /// Decoupled, as AdamW's.
  double weight_decay = 0;
  bool nesterov = true;
  int iterations = 5;
};

/// Muon (Jordan et al., 2024): it steps along the nearest orthogonal matrix to the momentum, which
/// Newton-Schulz iterations find in the parameter's own dtype. A convolution's filters are the
/// rows. It is meant for hidden layers, with AdamW for the rest; a vector gets plain momentum.
class WEFT_API Muon : public Optimizer {
 public:
  explicit Muon(const std::vector<Tensor>& parameters, MuonOptions options = {});

 private:
  void update(const Slot& slot, const Tensor& gradient) override;
  MuonOptions options_;
};

}  // namespace weft::optim
