// Exercise 5. Build, and check it with: ./check 5
#pragma once

#include "lesson.h"

/// tanh, 64 times over. For an x of 1 MiB, forward and backward may take 24 MiB at their peak.
inline Tensor sixty_four_layers(const Tensor& x) {
  Tensor y = x;
  for (int i = 0; i < 64; ++i) y = tanh(y);  // TO DO
  return y;
}
