// Exercise 6. Build, and check it with: weft run -n 2 ./check 6
#pragma once

#include "lesson.h"

/// The mean squared distance from the mean, over the elements of all ranks. Their numbers may
/// differ. Use `dist::all_reduce`, and not `dist::batch_mean`. `number(x.size())` counts this
/// rank's.
inline Tensor variance(const Tensor& x, const dist::Group& world) {
  return dist::all_reduce(mean(square(x - mean(x))), world) / world.size();  // TO DO
}
