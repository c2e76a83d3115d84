// What normalisation does to one element, for every backend.
#pragma once

#include <cmath>

#include "tensor/kernels/portable.h"

namespace weft::formulas {

/// One channel's y = (x - centre) · scale + shift.
template <class T>
struct Normalizer {
  T centre;
  T scale;
  T shift;

  /// The centre is the mean rounded to `T`. What the rounding loses goes into the shift, so that
  /// f32 data far from zero keeps its accuracy.
  WEFT_PORTABLE static Normalizer from(double mean, double scale, double shift) {
    const T centre = T(mean);
    return {centre, T(scale), T(shift - (mean - centre) * scale)};
  }

  WEFT_PORTABLE T operator()(T x) const { return (x - centre) * scale + shift; }

  /// The gradient at y, from the one after a fused ReLU. The mask is recomputed, not stored.
  WEFT_PORTABLE T gate(T x, T gradient, bool relu) const {
    return relu && (*this)(x) <= 0 ? 0 : gradient;
  }

  /// Where y is x̂: the gradient at x, from g and the means of g and of g·x̂.
  WEFT_PORTABLE T input_gradient(T x, T g, T plain, T weighted) const {
    return scale * (g - plain - (*this)(x)*weighted);
  }
};

/// x̂ = (x - mean) / √(variance + eps) within a row. If it does not centre, the mean counts as 0.
struct RowNorm {
  bool centres;
  double eps;

  template <class T>
  WEFT_PORTABLE Normalizer<T> normalizer(double mean, double variance) const {
    return Normalizer<T>::from(mean, 1 / std::sqrt(variance + eps), 0);
  }
};

/// `Normalization`, which explains the fields, in a form that a kernel can take.
template <class T>
struct Channels {
  Index count;
  const double* mean;
  const double* variance;
  const T* weight;  ///< may be null
  const T* bias;    ///< may be null
  double eps;

  WEFT_PORTABLE double inverse_stddev(Index c) const { return 1 / std::sqrt(variance[c] + eps); }

  WEFT_PORTABLE Normalizer<T> normalizer(Index c) const {
    return Normalizer<T>::from(mean[c], inverse_stddev(c) * (weight != nullptr ? weight[c] : 1),
                               bias != nullptr ? bias[c] : 0);
  }

  /// E[g] + x̂ · E[g·x̂], which is one more affine function of x about the mean. The means are
  /// `sums` [2, channels] divided by `rows`, and with no rows the function is 0.
  WEFT_PORTABLE Normalizer<T> line(Index c, const double* sums, double rows) const {
    if (rows == 0) return {};
    return Normalizer<T>::from(mean[c], sums[count + c] / rows * inverse_stddev(c), sums[c] / rows);
  }
};

/// Moves running statistics toward those of a batch of `rows` rows.
struct RunningUpdate {
  double momentum;  ///< if negative, the result is the cumulative average
  double rows;
  /// Whether statistics that are not finite are left out, as their step will be.
  bool skips_overflow;

  template <class T>
  WEFT_PORTABLE void operator()(T& running_mean, T& running_variance, double mean, double variance,
                                Index batches) const {
    if (skips_overflow && !std::isfinite(mean + variance)) return;
    const double share = momentum < 0 ? 1 / double(batches) : momentum;
    running_mean = T((1 - share) * running_mean + share * mean);
    running_variance = T((1 - share) * running_variance + share * variance * (rows / (rows - 1)));
  }
};

}  // namespace weft::formulas
