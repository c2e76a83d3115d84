// Exercise 8. Build, and check it with: weft run -n 2 ./check 8
#pragma once

#include "lesson.h"

/// One outer step of plain SGD. A worker counts in proportion to the samples that it has seen.
inline Tensor next_anchor(const Tensor& anchor, const Tensor& weights, double samples, double rate,
                          const dist::Group& world) {
  return anchor - rate * dist::all_reduce(weights, world) / samples;  // TO DO
}
