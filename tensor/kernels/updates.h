// What the optimizers do to one element, for every backend. The mathematics is PyTorch's.
// A formula holds the settings that stay, and `at` gives the function for one step.
#pragma once

#include <cmath>

#include "tensor/kernels/portable.h"

namespace weft::formulas {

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
      T at_rest = 0;
      (*this)(weight, gradient, at_rest);
    }
  };

  template <class T>
  WEFT_PORTABLE Step<T> at(double rate, double /*steps*/) const {
    return {T(rate * lr_scale), T(momentum), T(weight_decay), nesterov};
  }
};

struct AdamWUpdate {
  double lr_scale;
  double beta1;
  double beta2;
  double eps;
  double weight_decay;
  /// Adam's own kind of decay, which is a part of the gradient.
  double penalty;

  template <class T>
  struct Step {
    T mean_share;
    T beta2;
    T square_share;
    T eps;
    T decay;
    T penalty;
    T step_size;
    T root_unbias;

    WEFT_PORTABLE void operator()(T& weight, T gradient, T& mean, T& mean_square) const {
      if (penalty != 0) gradient += penalty * weight;
      mean += mean_share * (gradient - mean);
      mean_square = beta2 * mean_square + square_share * gradient * gradient;
      weight = decay * weight - step_size * mean / (std::sqrt(mean_square) * root_unbias + eps);
    }
  };

  template <class T>
  WEFT_PORTABLE Step<T> at(double rate, double steps) const {
    const double lr = rate * lr_scale;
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

}  // namespace weft::formulas
