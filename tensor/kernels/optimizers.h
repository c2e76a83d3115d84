// What the optimizers do to one element, for every backend. The mathematics is PyTorch's.
//
// A formula holds the settings that all parameters share, and `at` gives the function for one step
// of one parameter. That takes the weight, the gradient and `state_size` elements of state.
#pragma once

#include <array>
#include <cmath>
#include <numbers>

#include "tensor/kernels/formulas.h"

namespace weft::formulas {

/// At any other learning rate, an optimizer skips its step.
WEFT_PORTABLE inline bool is_valid_lr(double lr) { return lr >= 0 && std::isfinite(lr); }

struct StepInputs {
  double lr;
  double weight_decay;
  double steps;  ///< including the current one
  // For a `Layerwise` formula, which takes a trust ratio of 1 unless both are positive.
  double weight_norm = 0;
  double direction_norm = 0;

  WEFT_PORTABLE bool has_norms() const { return weight_norm > 0 && direction_norm > 0; }
};

/// A formula that scales its step by a trust ratio. Its function has a member `direction`, whose
/// norm over the whole parameter goes into that ratio.
struct Layerwise : Floating {};

template <int StateSize>
struct SgdUpdate : Floating {
  static constexpr int state_size = StateSize;  ///< 1 for a momentum buffer, and else 0
  double momentum;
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
  WEFT_PORTABLE Step<T> at(const StepInputs& in) const {
    return {T(in.lr), T(momentum), T(in.weight_decay), nesterov};
  }
};

/// Adam's two moments.
template <class T>
struct Moments {
  T one_minus_beta1;
  T beta2;
  T one_minus_beta2;
  T eps;
  T inverse_bias1;
  T inverse_sqrt_bias2;

  /// Updates them, and returns the bias-corrected m / (√v + eps).
  WEFT_PORTABLE T operator()(T gradient, T& mean, T& mean_square) const {
    mean += one_minus_beta1 * (gradient - mean);
    mean_square = beta2 * mean_square + one_minus_beta2 * gradient * gradient;
    return inverse_bias1 * mean / (std::sqrt(mean_square) * inverse_sqrt_bias2 + eps);
  }
};

struct MomentSettings {
  double beta1;
  double beta2;
  double eps;

  template <class T>
  WEFT_PORTABLE Moments<T> at(double steps) const {
    return {T(1 - beta1),
            T(beta2),
            T(1 - beta2),
            T(eps),
            T(1 / (1 - std::pow(beta1, steps))),
            T(1 / std::sqrt(1 - std::pow(beta2, steps)))};
  }
};

struct AdamUpdate : Floating {
  static constexpr int state_size = 2;
  MomentSettings moments;
  /// True for AdamW. Adam's weight decay is an L2 penalty, which is added to the gradient.
  bool decouples_decay;

  template <class T>
  struct Step {
    Moments<T> moments;
    T lr;
    T decay;
    T penalty;

    WEFT_PORTABLE void operator()(T& weight, T gradient, T& mean, T& mean_square) const {
      if (penalty != 0) gradient += penalty * weight;
      weight = decay * weight - lr * moments(gradient, mean, mean_square);
    }
  };

  template <class T>
  WEFT_PORTABLE Step<T> at(const StepInputs& in) const {
    return {moments.at<T>(in.steps), T(in.lr), T(decouples_decay ? 1 - in.lr * in.weight_decay : 1),
            T(decouples_decay ? 0 : in.weight_decay)};
  }
};

/// `optim::LARSOptions` explains the fields.
struct LarsUpdate : Layerwise {
  static constexpr int state_size = 1;
  double momentum;
  double trust;
  double eps;
  bool lr_after_momentum;
  bool decay_in_norm;
  bool clip;

  template <class T>
  struct Step {
    T gradient_factor;
    T velocity_factor;
    T momentum;
    T weight_decay;
    T norm_decay;

    WEFT_PORTABLE T direction(T weight, T gradient, const T& /*velocity*/) const {
      return gradient + norm_decay * weight;
    }
    WEFT_PORTABLE void operator()(T& weight, T gradient, T& velocity) const {
      velocity = momentum * velocity + gradient_factor * (gradient + weight_decay * weight);
      weight -= velocity_factor * velocity;
    }
  };

  WEFT_PORTABLE double trust_ratio(const StepInputs& in) const {
    if (!in.has_norms()) return 1;
    const double decay = decay_in_norm ? 0 : in.weight_decay * in.weight_norm;
    const double ratio = trust * in.weight_norm / (in.direction_norm + decay + eps);
    if (!clip) return ratio;
    return ratio < in.lr ? ratio / in.lr : 1;
  }

  template <class T>
  WEFT_PORTABLE Step<T> at(const StepInputs& in) const {
    return {T((lr_after_momentum ? 1 : in.lr) * trust_ratio(in)), T(lr_after_momentum ? in.lr : 1),
            T(momentum), T(in.weight_decay), T(decay_in_norm ? in.weight_decay : 0)};
  }
};

struct LambUpdate : Layerwise {
  static constexpr int state_size = 2;
  MomentSettings moments;

  template <class T>
  struct Step {
    Moments<T> moments;
    T lr;
    T weight_decay;

    WEFT_PORTABLE T direction(T weight, T gradient, T mean, T mean_square) const {
      return moments(gradient, mean, mean_square) + weight_decay * weight;
    }
    WEFT_PORTABLE void operator()(T& weight, T gradient, T& mean, T& mean_square) const {
      weight -= lr * (moments(gradient, mean, mean_square) + weight_decay * weight);
    }
  };

  template <class T>
  WEFT_PORTABLE Step<T> at(const StepInputs& in) const {
    const double ratio = in.has_norms() ? in.weight_norm / in.direction_norm : 1;
    return {moments.at<T>(in.steps), T(in.lr * ratio), T(in.weight_decay)};
  }
};

/// EMA. The average is the weight, the value that it follows stands in for the gradient, and the
/// learning rate is 1 - momentum. Integers are copied.
struct AverageUpdate {
  static constexpr int state_size = 0;

  template <class T>
  struct Step {
    T share;

    WEFT_PORTABLE void operator()(T& average, T value) const {
      // An infinity that both hold would become NaN.
      const bool copies = std::is_integral_v<T> || value == average;
      average = copies ? value : static_cast<T>(average + share * (value - average));
    }
  };

  template <class T>
  WEFT_PORTABLE Step<T> at(const StepInputs& in) const {
    return {T(in.lr)};
  }
};

using Update =
    std::variant<SgdUpdate<0>, SgdUpdate<1>, AdamUpdate, LarsUpdate, LambUpdate, AverageUpdate>;

/// One parameter of a multi-tensor update, as a kernel sees it.
template <class T>
struct Parameter {
  T* weight;
  const T* gradient;
  std::array<T*, 2> state;
  Index size;
  double lr_scale;
  double weight_decay;
  Index slot;

  /// Calls `body` with the arrays of state that the formula uses.
  template <class Formula>
  WEFT_PORTABLE auto with_state(const Formula& /*formula*/, const auto& body) const {
    if constexpr (Formula::state_size == 0) {
      return body();
    } else if constexpr (Formula::state_size == 1) {
      return body(state[0]);
    } else {
      return body(state[0], state[1]);
    }
  }

  /// `steps` has every slot's, and `squares` this parameter's two. Either may be null.
  WEFT_PORTABLE StepInputs inputs(double lr, const double* steps, const double* squares) const {
    const StepInputs plain{lr * lr_scale, weight_decay, steps != nullptr ? steps[slot] : 0};
    if (squares == nullptr) return plain;
    return {plain.lr, weight_decay, plain.steps, std::sqrt(squares[0]), std::sqrt(squares[1])};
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
