// Exercise 1. Build, and check it with: ./check 1
#pragma once

#include "tiny_tape.h"

/// sin(x), on the tiny tape.
inline tiny::Number sine(tiny::Number x) {
  // TO DO: this is the rule of y = x. Write that of y = sin(x).
  const tiny::Rule rule = [=](double g) { return std::vector{g}; };
  return tiny::record(std::sin(x.value), {x.place}, rule);
}
