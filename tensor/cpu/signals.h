// Before 3.11.2, oneDNN's f32 matmuls point the stack register into the heap, where a signal's
// handler would overwrite whatever lies below. So no thread takes a signal while it may be in one.
#pragma once

#include <omp.h>

#include <csignal>

namespace weft::cpu {

/// Blocks all signals but those of this thread's own faults, and returns the previous mask.
inline sigset_t block_signals() {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP})
    sigdelset(&blocked, fault);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  return before;
}

/// In a parallel region: OpenMP's workers leave signals to the program's threads from now on.
inline void block_signals_in_worker() {
  thread_local bool has_blocked = false;
  if (has_blocked || omp_get_thread_num() == 0) return;
  block_signals();
  has_blocked = true;
}

}  // namespace weft::cpu
