// What batch normalisation does to one element, for every backend.
#pragma once

#include "tensor/portable.h"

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

  /// The gradient at y, from the one behind a fused ReLU. The mask is computed again, not stored.
  WEFT_PORTABLE T gate(T x, T gradient, bool relu) const {
    return relu && (*this)(x) <= 0 ? 0 : gradient;
  }
};

}  // namespace weft::formulas
