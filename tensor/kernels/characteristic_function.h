// The cosines and sines of the multiples of an angle, for every backend.
#pragma once

#include "tensor/kernels/index.h"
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

  /// Adds the angles, at the cost of four products and no call of a transcendental function.
  WEFT_PORTABLE Phase turned(const Phase& by) const {
    return {cos * by.cos - sin * by.sin, sin * by.cos + cos * by.sin};
  }
  /// The derivative of a · cos + b · sin by the angle.
  WEFT_PORTABLE V slope(const V& a, const V& b) const { return b * cos - a * sin; }
};

}  // namespace weft::formulas
