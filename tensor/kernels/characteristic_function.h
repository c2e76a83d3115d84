// The empirical characteristic function, for SIGReg: cosines and sines of multiples of an angle.
#pragma once

#include "tensor/kernels/portable.h"

namespace weft::formulas {

/// The frequencies 0, step, 2 · step and so on.
struct Frequencies {
  Index count;
  double step;
};

/// A point on the unit circle. `V` is a number, or a vector of them.
template <class V>
struct Phase {
  V cos;
  V sin;

  /// Adds the angles, with four multiplications and no transcendental function.
  WEFT_PORTABLE Phase rotated(const Phase& by) const {
    return {cos * by.cos - sin * by.sin, sin * by.cos + cos * by.sin};
  }
  /// The derivative of a · cos + b · sin with respect to the angle.
  WEFT_PORTABLE V derivative(const V& a, const V& b) const { return b * cos - a * sin; }
};

}  // namespace weft::formulas
