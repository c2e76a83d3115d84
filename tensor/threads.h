// How many threads the CPU kernels use.
#pragma once

#include <weft/tensor/api.h>

namespace weft {

/// The cores that this process may use, by its affinity mask and its cgroups' CPU quotas.
WEFT_API int available_cores();

/// The threads that CPU kernels use: `OMP_NUM_THREADS` if that is set, else the available cores,
/// which ranks share from `dist::init` on. It is never above `OMP_THREAD_LIMIT`.
WEFT_API int threads();
/// Sets `threads()` for the whole process. The count must be at least 1.
WEFT_API void set_threads(int count);

}  // namespace weft
