#include <sched.h>
#include <weft/tensor/threads.h>

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <fstream>

#include "tensor/fail.h"

namespace weft {
namespace {

std::atomic<int>& thread_count() {
  static std::atomic<int> count = [] {
    const char* text = std::getenv("OMP_NUM_THREADS");
    const int asked = text == nullptr ? 0 : std::atoi(text);
    return asked > 0 ? asked : available_cores();
  }();
  return count;
}

}  // namespace

int available_cores() {
  cpu_set_t mask;
  const int cores = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : 1;
  double quota = 0;
  double period = 0;
  // The file starts with "max" where there is no quota.
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    return std::clamp(static_cast<int>(std::ceil(quota / period)), 1, cores);
  }
  return cores;
}

int threads() { return thread_count(); }

void set_threads(int count) {
  if (count < 1) fail("set_threads: the count must be at least 1, got {}", count);
  thread_count() = count;
}

}  // namespace weft
