// The solution of exercise 5.
#pragma once

#include "lesson.h"

/// tanh, 64 times over. For an x of 1 MiB, forward and backward may take 24 MiB at their peak.
inline Tensor sixty_four_layers(const Tensor& x) {
  // Stretches of k layers keep 64/k inputs, and k values of the one that runs again: best at k = 8.
  const auto eight_layers = [](Tensor h) {
    for (int i = 0; i < 8; ++i) h = tanh(h);
    return h;
  };
  Tensor y = x;
  for (int i = 0; i < 8; ++i) y = recompute(eight_layers, y);
  return y;
}
