// What the optimizers do to one element, for every backend. The mathematics is PyTorch's.
#pragma once

#include <cmath>

#include "tensor/portable.h"

namespace weft::formulas {

struct SgdUpdate {
  double lr;
  double momentum;
  double weight_decay;

  template <class T>
  WEFT_PORTABLE void operator()(T& weight, T gradient, T& velocity) const {
    velocity = T(momentum) * velocity + gradient + T(weight_decay) * weight;
    weight -= T(lr) * velocity;
  }
};

struct AdamWUpdate {
  double beta1;
  double beta2;
  double eps;
  double decay;        ///< 1 - lr · weight_decay
  double step_size;    ///< lr / (1 - beta1^t)
  double root_unbias;  ///< 1 / sqrt(1 - beta2^t)

  template <class T>
  WEFT_PORTABLE void operator()(T& weight, T gradient, T& mean, T& mean_square) const {
    mean += T(1 - beta1) * (gradient - mean);
    mean_square = T(beta2) * mean_square + T(1 - beta2) * gradient * gradient;
    weight = T(decay) * weight -
             T(step_size) * mean / (std::sqrt(mean_square) * T(root_unbias) + T(eps));
  }
};

}  // namespace weft::formulas
