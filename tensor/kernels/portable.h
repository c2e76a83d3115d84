#pragma once

/// Marks scalar code that is written once and compiled into every backend's kernels.
#ifdef __CUDACC__
#define WEFT_PORTABLE __host__ __device__
#else
#define WEFT_PORTABLE
#endif
