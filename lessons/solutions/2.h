// The solution of exercise 2.
#pragma once

#include "tiny_tape.h"

/// For each record on the tape, the number of contributions that it must wait for. The loss itself
/// waits for none.
inline std::vector<int> awaited(tiny::Number loss) {
  std::vector<int> counts(tiny::tape.size(), 0);
  for (std::size_t place = loss.place + 1; place-- > 0;) {
    // All its users are newer, so its own count is final. With none, the loss does not need it.
    if (place != loss.place && counts[place] == 0) continue;
    for (const std::size_t input : tiny::tape[place].inputs) ++counts[input];
  }
  return counts;
}
