// The solution of exercise 7.
#pragma once

#include "lesson.h"

/// Takes two variables' gradients for this rank's one example. Returns those of the mean loss,
/// scaled down if need be so that the norm of both together is at most `limit`.
inline std::vector<Tensor> reduced_and_clipped(const Tensor& first, const Tensor& second,
                                               double limit, const dist::Group& world) {
  const auto averaged = [&](const Tensor& g) { return dist::all_reduce(g, world) / world.size(); };
  const auto factor = [&](const Tensor& a, const Tensor& b) {
    return limit / std::max(limit, sqrt(sum(square(a)) + sum(square(b))).item<double>());
  };
  const Tensor a = averaged(first);
  const Tensor b = averaged(second);
  return {a * factor(a, b), b * factor(a, b)};
}
