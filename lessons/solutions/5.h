// The solution of exercise 5.
#pragma once

#include "lesson.h"

/// tanh, 64 times over. For an x of 1 MiB, forward and backward may take 24 MiB at their peak.
inline Tensor sixty_four_layers(const Tensor& x) {
  // Segments of k layers keep 64/k inputs, plus k values during recomputation, so k = 8 is best.
  const auto eight_layers = [](Tensor h) {
    for (int i = 0; i < 8; ++i) h = tanh(h);
    return h;
  };
  Tensor y = x;
  for (int i = 0; i < 8; ++i) y = recompute(eight_layers, y);
  return y;
}
