// The solution of exercise 1.
#pragma once

#include "tiny_tape.h"

/// sin(x), on the tiny tape.
inline tiny::Number sine(tiny::Number x) {
  const tiny::Rule rule = [=](double g) { return std::vector{g * std::cos(x.value)}; };
  return tiny::record(std::sin(x.value), {x.place}, rule);
}
