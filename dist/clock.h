// The clock on which timeouts are measured.
#pragma once

#include <algorithm>
#include <chrono>

namespace weft::dist {

using Clock = std::chrono::steady_clock;

/// The time that is left, rounded up, or 0 once the deadline has passed.
inline std::chrono::milliseconds time_until(Clock::time_point deadline) {
  return std::chrono::ceil<std::chrono::milliseconds>(std::max(deadline - Clock::now(), {}));
}

inline double seconds_in(Clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

}  // namespace weft::dist
