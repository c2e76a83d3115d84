// The threads that run the CPU's kernels.
//
// Unlike an OpenMP team, they have no barrier: the caller does whatever work no other thread has
// taken, and a waiting thread yields its core. So a process that shares its cores loses only its
// share of them.
#pragma once

#include <functional>

namespace weft::cpu {

/// Calls `body(0)` on this thread, and `body(i)` on each of the other `size - 1` threads that is
/// free before that returns. So `body(0)` must be able to do all the work. It must not throw.
void run_on_team(int size, const std::function<void(int member)>& body);

/// This thread's argument to the `body` that it is in, or -1.
int team_member();

/// A library has just run on OpenMP's threads, which are now spinning. So the next few teams from
/// this thread consist of those, and not of others that would compete with them.
void note_openmp_region();

}  // namespace weft::cpu
