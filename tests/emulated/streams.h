// The emulated device's streams. They are as awkward as the contract allows: work runs only when
// something waits for it, except that a collective reads its input as soon as it may. So a missing
// wait gives a wrong result. Callers hold the machine's mutex.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "tests/emulated/inspect.h"

namespace weft::emulated {

/// The first `position` pieces of work on a stream.
struct Mark {
  cudaStream_t stream = nullptr;
  std::uint64_t position = 0;
};

struct Work {
  /// What must have run before it.
  Mark after = {};
  /// Runs as early as it may.
  std::function<void()> begin = {};
  /// Runs as late as it may. It returns false while it waits for another process.
  std::function<bool()> finish = {};
};

Counts& tally();

cudaStream_t create_stream();
void require_stream(cudaStream_t stream);

Mark add_work(cudaStream_t stream, Work work);
/// `enqueue`, for a copy from the host.
void enqueue_upload(cudaStream_t stream, std::size_t bytes, std::function<void()> copy);
Mark end_of(cudaStream_t stream);

/// Between these two, what `enqueue` is given for the stream is only recorded. Any other use of the
/// stream is refused.
void begin_capture(cudaStream_t stream);
std::vector<std::function<void()>> end_capture(cudaStream_t stream);

bool is_reached(Mark mark);
/// Runs what it can toward the mark, and says whether that is reached.
bool advance(Mark mark);
/// Lets go of the mutex while it waits for other processes.
void wait_for(Mark mark);

}  // namespace weft::emulated
