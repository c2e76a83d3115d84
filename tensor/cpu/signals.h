// Before 3.11.2, oneDNN's f32 products point the stack register into the heap, where a signal's
// handler would overwrite whatever lies below. So no thread takes a signal while it may be in one.
#pragma once

#include <omp.h>

#include <csignal>

namespace weft::cpu {

/// Returns the mask that this thread had. Those of its own faults must still arrive.
inline sigset_t block_signals() {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP})
    sigdelset(&blocked, fault);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  return before;
}

/// In a parallel region: the team's helpers leave signals to the program's own threads, for good.
inline void block_signals_in_helper() {
  thread_local bool has_blocked = false;
  if (has_blocked || omp_get_thread_num() == 0) return;
  block_signals();
  has_blocked = true;
}

/// While one lives, signals for this thread wait. Helpers that start meanwhile never take any.
class SignalsWait {
 public:
  [[nodiscard]] SignalsWait() : before_(block_signals()) {}
  SignalsWait(const SignalsWait&) = delete;
  SignalsWait& operator=(const SignalsWait&) = delete;
  ~SignalsWait() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_;
};

}  // namespace weft::cpu
