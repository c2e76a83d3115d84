// Exercise 1. Build, and check it with: ./check 1
#pragma once

#include "tiny_tape.h"

/// sin(x), on the tiny tape.
inline tiny::Number sine(tiny::Number x) {
  const tiny::Rule rule = [=](double g) { return std::vector{g}; };  // TO DO: this is the rule of x
  return tiny::record(std::sin(x.value), {x.place}, rule);
}
