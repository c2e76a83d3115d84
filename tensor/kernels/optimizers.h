// What the optimizers do to one element, for every backend. The mathematics is PyTorch's.
// A formula holds the fixed settings, and `at` gives the function for one step.
#pragma once

#include <cmath>
#include <numbers>

#include "tensor/kernels/portable.h"

namespace weft::formulas {

/// At any other learning rate, an optimizer skips its step.
WEFT_PORTABLE inline bool is_valid_lr(double lr) { return lr >= 0 && std::isfinite(lr); }

struct SgdUpdate {
  double lr_scale;
  double momentum;
  double weight_decay;
  bool nesterov;

  template <class T>
  struct Step {
    T lr;
    T momentum;
    T weight_decay;
    bool nesterov;

    WEFT_PORTABLE void operator()(T& weight, T gradient, T& velocity) const {
      velocity = momentum * velocity + gradient + weight_decay * weight;
      weight -= lr * (nesterov ? momentum * velocity + gradient + weight_decay * weight : velocity);
    }
    WEFT_PORTABLE void operator()(T& weight, T gradient) const {
      T velocity = 0;
      (*this)(weight, gradient, velocity);
    }
  };

  template <class T>
  WEFT_PORTABLE Step<T> at(double lr, double /*steps*/) const {
    return {T(lr * lr_scale), T(momentum), T(weight_decay), nesterov};
  }
};

struct AdamWUpdate {
  double lr_scale;
  double beta1;
  double beta2;
  double eps;
  double weight_decay;
  /// Adam's L2 penalty, which is added to the gradient.
  double penalty;

  template <class T>
  struct Step {
    T one_minus_beta1;
    T beta2;
    T one_minus_beta2;
    T eps;
    T decay;
    T penalty;
    T step_size;
    T inverse_sqrt_bias2;

    WEFT_PORTABLE void operator()(T& weight, T gradient, T& mean, T& mean_square) const {
      if (penalty != 0) gradient += penalty * weight;
      mean += one_minus_beta1 * (gradient - mean);
      mean_square = beta2 * mean_square + one_minus_beta2 * gradient * gradient;
      weight =
          decay * weight - step_size * mean / (std::sqrt(mean_square) * inverse_sqrt_bias2 + eps);
    }
  };

  template <class T>
  WEFT_PORTABLE Step<T> at(double base_lr, double steps) const {
    const double lr = base_lr * lr_scale;
    return {T(1 - beta1),
            T(beta2),
            T(1 - beta2),
            T(eps),
            T(1 - lr * weight_decay),
            T(penalty),
            T(lr / (1 - std::pow(beta1, steps))),
            T(1 / std::sqrt(1 - std::pow(beta2, steps)))};
  }
};

/// The learning rate at a step. `optim::WarmupCosine` explains the fields.
struct WarmupCosine {
  double lr;
  double steps;
  double warmup_steps;
  double final_lr;

  WEFT_PORTABLE double operator()(double step) const {
    if (step >= steps) return final_lr;
    if (step < warmup_steps) return lr * (step + 1) / warmup_steps;
    const double progress = (step - warmup_steps) / (steps - warmup_steps);
    return final_lr + (lr - final_lr) * (1 + std::cos(std::numbers::pi * progress)) / 2;
  }
};

}  // namespace weft::formulas
