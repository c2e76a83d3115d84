#pragma once

#include <omp.h>
#include <weft/tensor/threads.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "tensor/cpu/signals.h"
#include "tensor/kernels/portable.h"

namespace weft::cpu {

#ifdef __AVX512F__
constexpr Index vector_bytes = 64;
#else
constexpr Index vector_bytes = 32;
#endif

/// The threads that are worth waking for `work`, counted in elements of a simple loop.
inline int threads_for(Index work) {
  constexpr Index least_share = 16384;
  if (work < 2 * least_share || omp_in_parallel() != 0) return 1;
  return static_cast<int>(std::min<Index>(threads(), work / least_share));
}

/// Runs `task(i)` for each i below `count`, on whichever thread is free. `work` is that of all the
/// tasks together. A task must not throw, and its result must not depend on its thread.
void parallel_tasks(Index count, Index work, const auto& task) {
  if (count < 2 || threads_for(work) == 1) {
    for (Index i = 0; i < count; ++i) task(i);
    return;
  }
  // A thread starts on the range that `parallel_ranges` would give it, whose data is in its cache,
  // and then steals work from the others.
  struct alignas(64) Range {
    std::atomic<Index> taken = 0;
  };
  const int team = threads();
  std::vector<Range> ranges(team);
  const Index grain = divide_up(count, 16 * team);
  // Always the whole team: OpenMP runtimes end and restart threads when a team's size changes.
#pragma omp parallel num_threads(team)
  {
    block_signals_in_worker();
    for (int turn = 0; turn < team; ++turn) {
      const int owner = (omp_get_thread_num() + turn) % team;
      const Index end = count * (owner + 1) / team;
      const auto take = [&] { return count * owner / team + ranges[owner].taken.fetch_add(grain); };
      for (Index first = take(); first < end; first = take()) {
        for (Index i = first; i < std::min(first + grain, end); ++i) task(i);
      }
    }
  }
}

/// Splits [0, count) evenly over the threads, and runs `body(begin, end)` on each range.
void parallel_ranges(Index count, Index work_per_item, const auto& body) {
  const Index parts = std::min<Index>(count, threads_for(count * work_per_item));
  if (parts == 1) return body(Index{0}, count);
  if (parts == 0) return;
    // A fixed range for each thread, so that it finds its own last results in its cache.
#pragma omp parallel num_threads(threads())
  {
    block_signals_in_worker();
#pragma omp for schedule(static) nowait
    for (Index part = 0; part < parts; ++part)
      body(count * part / parts, count * (part + 1) / parts);
  }
}

}  // namespace weft::cpu
