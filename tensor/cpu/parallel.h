#pragma once

#include <omp.h>
#include <weft/tensor/threads.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "tensor/cpu/thread_pool.h"
#include "tensor/kernels/portable.h"

namespace weft::cpu {

#ifdef __AVX512F__
constexpr Index vector_bytes = 64;
#else
constexpr Index vector_bytes = 32;
#endif

/// Whether this thread is in a task, of weft's or of the program's own OpenMP region.
inline bool is_in_parallel() { return team_member() >= 0 || omp_in_parallel() != 0; }

/// The threads that are worth waking for `work`, counted in elements of a simple loop.
inline int threads_for(Index work) {
  constexpr Index least_share = 16384;
  if (work < 2 * least_share || is_in_parallel()) return 1;
  return static_cast<int>(std::min<Index>(threads(), work / least_share));
}

/// Runs `task(i)` for each i below `count`, on whichever thread is free. `work` is that of all the
/// tasks together. A task must not throw, and its result must not depend on its thread.
void parallel_tasks(Index count, Index work, const auto& task) {
  if (count < 2 || threads_for(work) == 1) {
    for (Index i = 0; i < count; ++i) task(i);
    return;
  }
  // Each thread starts on a range of its own, where it may find its last results in its cache, and
  // then steals work from the others.
  struct alignas(64) Range {
    std::atomic<Index> taken = 0;
  };
  const int team = threads();
  std::vector<Range> ranges(team);
  const Index grain = divide_up(count, 32 * team);
  const auto work_as = [&](int member) {
    for (int turn = 0; turn < team; ++turn) {
      const int owner = (member + turn) % team;
      const Index end = divide_up(count * (owner + 1), team);
      const auto take = [&] {
        return divide_up(count * owner, team) + ranges[owner].taken.fetch_add(grain);
      };
      for (Index first = take(); first < end; first = take()) {
        for (Index i = first; i < std::min(first + grain, end); ++i) task(i);
      }
    }
  };
  run_on_team(team, std::cref(work_as));
}

/// Splits [0, count) evenly, and runs `body(begin, end)` on each range. A thread has several if
/// they are long, so that another can take some over.
void parallel_ranges(Index count, Index work_per_item, const auto& body) {
  const Index work = count * work_per_item;
  const Index workers = threads_for(work);
  const Index parts =
      std::min(count, workers == 1 ? 1 : workers * std::clamp<Index>(work / workers >> 17, 1, 8));
  parallel_tasks(parts, work,
                 [&](Index part) { body(count * part / parts, count * (part + 1) / parts); });
}

}  // namespace weft::cpu
