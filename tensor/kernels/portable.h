// The basics of scalar code that is written once and compiled into every backend's kernels.
#pragma once

#include <cstdint>

/// Marks a function that both the host and a GPU can call.
#ifdef __CUDACC__
#define WEFT_PORTABLE __host__ __device__
#else
#define WEFT_PORTABLE
#endif

namespace weft {

/// A size or an index in a kernel.
using Index = std::int64_t;

constexpr Index divide_up(Index count, Index by) { return (count + by - 1) / by; }

}  // namespace weft
