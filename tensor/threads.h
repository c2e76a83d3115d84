// How many threads the CPU kernels use.
#pragma once

namespace weft {

/// The cores that this process may use, by its affinity mask and its container's CPU quota.
int available_cores();

/// The threads that CPU kernels use: `OMP_NUM_THREADS` if that is set, else the available cores.
int threads();
/// Sets `threads()` for the whole process. The count must be at least 1.
void set_threads(int count);

}  // namespace weft
