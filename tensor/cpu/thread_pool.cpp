#include "tensor/cpu/thread_pool.h"

#include <strings.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "tensor/cpu/signals.h"

namespace weft::cpu {
namespace {

using Body = std::function<void(int)>;

thread_local int member = -1;
thread_local int openmp_teams_left = 0;

void run_as(int index, const Body& body) noexcept {
  member = index;
  body(index);
  member = -1;
}

bool may_spin() {
  static const char* const policy = std::getenv("OMP_WAIT_POLICY");
  static const bool is_passive = policy != nullptr && strcasecmp(policy, "passive") == 0;
  return !is_passive;
}

/// Waking a thread takes as long as a small kernel, so it polls for a while before it sleeps.
void wait_for_change(const std::atomic<unsigned>& word, unsigned old, bool polls) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  while (polls && word == old) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > 10us) std::this_thread::yield();
    polls = waited < 2ms;
  }
  word.wait(old);
}

class Pool {
 public:
  void run(int size, const Body& body) {
    const std::unique_lock lock(caller_, std::try_to_lock);
    if (!lock.owns_lock()) return run_as(0, body);
    while (started_ + 1 < size) start_worker();
    body_ = &body;
    size_ = size;
    state_ = open;
    ++jobs_;
    jobs_.notify_all();
    run_as(0, body);
    for (unsigned state = state_ -= open; state != 0; state = state_)
      wait_for_change(state_, state, may_spin());
  }

 private:
  static constexpr unsigned open = 1U << 31;

  /// If the system refuses a thread, the others do its work.
  void start_worker() {
    const sigset_t signals = block_signals();
    try {
      std::thread([this, index = ++started_] { serve(index); }).detach();
    } catch (const std::system_error&) {
    }
    pthread_sigmask(SIG_SETMASK, &signals, nullptr);
  }

  [[noreturn]] void serve(int index) {
    for (unsigned seen = 0;; wait_for_change(jobs_, seen, may_spin() && index < size_)) {
      seen = jobs_;
      unsigned state = state_;
      while (state >= open && !state_.compare_exchange_weak(state, state + 1)) continue;
      if (state < open) continue;
      if (index < size_) run_as(index, *body_);
      if (--state_ == 0) state_.notify_one();
    }
  }

  alignas(64) std::atomic<unsigned> jobs_ = 0;
  int started_ = 0;
  const Body* body_ = nullptr;
  std::mutex caller_;
  std::atomic<int> size_ = 0;
  /// The number of workers in the job, plus `open` while more may join.
  alignas(64) std::atomic<unsigned> state_ = 0;
};

}  // namespace

void run_on_team(int size, const Body& body) {
  static Pool& pool = *new Pool;  // its threads outlive the static objects
  if (openmp_teams_left == 0) return pool.run(size, body);
  --openmp_teams_left;
#pragma omp parallel num_threads(size)
  {
    block_signals_in_worker();
    run_as(omp_get_thread_num(), body);
  }
}

int team_member() { return member; }

void note_openmp_region() { openmp_teams_left = 32; }

}  // namespace weft::cpu
