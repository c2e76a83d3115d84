// What the built-in optimizers share. Their learning rate and step count stay on the device.
#pragma once

#include <weft/autograd/ops.h>
#include <weft/optim/optimizer.h>

#include "tensor/backend.h"

namespace weft::detail {

/// A slot's learning rate, step count and clipping factor, where a kernel can read them.
struct FusedStep : StepScalars {
  FusedStep(const optim::Optimizer& optimizer, const optim::Optimizer::Slot& slot);

  /// Marks an optimizer as built in, with the name that its saved state has. It must skip a step at
  /// an invalid learning rate, so that the host need not wait to learn whether a step is skipped.
  static void name(optim::Optimizer& optimizer, const char* kind) { optimizer.kind_ = kind; }
};

}  // namespace weft::detail

namespace weft::optim {

using weft::detail::FusedStep;

/// Throws unless 0 <= value < below.
void check_setting(const char* name, double value, double below = INFINITY);
/// The same for the settings of Adam and its variants.
void check_adam(double beta1, double beta2, double eps);

/// `formulas::is_valid_lr`, in ops.
inline Tensor is_valid_lr(const Tensor& lr) { return (lr >= 0) & is_finite(lr); }

/// One parameter's step, for an update that is written with ops.
class PlainStep {
 public:
  PlainStep(const StepScalars& scalars, const Tensor& parameter, double lr_scale);

  Tensor lr() const { return (lr_ * lr_scale_).to(dtype_); }
  /// `assign`, unless the step is skipped.
  void set(const Tensor& variable, const Tensor& value) const {
    assign(variable, where(is_valid_, value, variable));
  }
  /// Updates Adam's two moments in `state`, and returns the bias-corrected m / (√v + eps).
  Tensor adam_direction(const std::vector<Tensor>& state, const Tensor& gradient, double beta1,
                        double beta2, double eps) const;

 private:
  Tensor lr_;
  Tensor steps_;
  Tensor is_valid_;
  double lr_scale_;
  DType dtype_;
};

}  // namespace weft::optim
