// Exercise 2. Build, and check it with: ./check 2
#pragma once

#include "tiny_tape.h"

/// For each record on the tape, the number of contributions that it must wait for. The loss itself
/// waits for none.
inline std::vector<int> awaited(tiny::Number loss) {
  std::vector<int> counts(tiny::tape.size(), 0);
  for (std::size_t place = loss.place + 1; place-- > 0;) {
    // TO DO: a record that the loss does not depend on sends nothing.
    for (const std::size_t input : tiny::tape[place].inputs) ++counts[input];
  }
  return counts;
}
