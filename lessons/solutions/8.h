// The solution of exercise 8.
#pragma once

#include "lesson.h"

/// One outer step of plain SGD. A worker counts in proportion to the samples that it has seen.
inline Tensor next_anchor(const Tensor& anchor, const Tensor& weights, double samples, double rate,
                          const dist::Group& world) {
  const Tensor all_samples = dist::all_reduce(number(samples), world);
  return anchor - rate * dist::all_reduce(samples * (anchor - weights), world) / all_samples;
}
