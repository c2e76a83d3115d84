// `weft run --verify`: the split check for a whole program, which it does not have to change.
//
// The program runs on one rank, where probe.cpp records its first optimizer steps, and then on
// several, where each rank measures how far its own steps are from those. If that is further than
// rounding usually goes, a third run on one rank measures this program's own sensitivity to it.
#pragma once

#include "dist/launch/launch.h"

namespace weft::inspect {

/// Compares until one of the optimizers has taken `steps` steps. Returns what has agreed, in words,
/// or throws an `Error` that says what has not.
WEFT_API std::string verify(const dist::LaunchOptions& options, int steps);

}  // namespace weft::inspect
