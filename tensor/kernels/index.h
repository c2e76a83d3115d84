#pragma once

#include <cstdint>

namespace weft {

/// A size or a place, in a kernel.
using Index = std::int64_t;

constexpr Index divide_up(Index count, Index by) { return (count + by - 1) / by; }

}  // namespace weft
