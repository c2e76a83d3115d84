// The solution of exercise 3.
#pragma once

#include "lesson.h"

/// y[i] = x[i + 1] - x[i], for a vector of four.
inline Tensor differences(const Tensor& x) { return slice(x, 0, 1, 4) - slice(x, 0, 0, 3); }

/// Its adjoint, from three numbers to four, without `backward` or `vjp`. `cat` joins vectors.
inline Tensor differences_adjoint(const Tensor& g) {
  const Tensor zero = numbers({0});
  return cat({zero, g}) - cat({g, zero});
}
