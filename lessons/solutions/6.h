// The solution of exercise 6.
#pragma once

#include "lesson.h"

/// The mean squared distance from the mean, over the elements of all ranks. Their numbers may
/// differ. Use `dist::all_reduce`, and not `dist::batch_mean`. `number(x.size())` counts this
/// rank's.
inline Tensor variance(const Tensor& x, const dist::Group& world) {
  const Tensor count = dist::all_reduce(number(x.size()), world);
  const Tensor centre = dist::all_reduce(sum(x), world) / count;
  return dist::all_reduce(sum(square(x - centre)), world) / count;
}
