#include <sched.h>
#include <unistd.h>
#include <weft/tensor/threads.h>

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <fstream>

#include "tensor/fail.h"
#include "tensor/runtime/cores.h"

namespace weft {
namespace {

namespace fs = std::filesystem;

/// 0 if the variable gives no count.
int count_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? 0 : std::max(std::atoi(text), 0);
}

int within_limit(int count) {
  const int limit = count_in("OMP_THREAD_LIMIT");
  return limit > 0 ? std::min(count, limit) : count;
}

std::atomic<bool> is_set_by_program = false;

std::atomic<int>& thread_count() {
  static std::atomic<int> count = within_limit(
      count_in("OMP_NUM_THREADS") > 0 ? count_in("OMP_NUM_THREADS") : available_cores());
  return count;
}

cpu_set_t affinity() {
  cpu_set_t mask{};
  sched_getaffinity(0, sizeof mask, &mask);
  return mask;
}

std::string host_name() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return host.data();
}

/// Where there is no quota, v2 has "max" and v1 has -1.
double quota_in(const fs::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : INFINITY;
}

}  // namespace

std::optional<double> cpu_quota(const fs::path& root) {
  double least = INFINITY;
  std::ifstream list(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(list, id, ':') &&
                                          std::getline(list, controllers, ':') &&
                                          std::getline(list, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    // A container may see its own group at the top, and nothing at the path.
    fs::path group = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    least = std::min(least, quota_in(group));
    for (const fs::path& part : fs::path(path).relative_path())
      least = std::min(least, quota_in(group /= part));
  }
  return std::isinf(least) ? std::nullopt : std::optional(least);
}

int available_cores() {
  const cpu_set_t mask = affinity();
  const double cores = std::max(CPU_COUNT(&mask), 1);
  return static_cast<int>(std::min(std::ceil(cpu_quota().value_or(cores)), cores));
}

std::string identity_of_cores() {
  const cpu_set_t mask = affinity();
  return host_name() + std::string(reinterpret_cast<const char*>(&mask), sizeof mask);
}

std::string identity_of_cgroup() {
  std::ifstream list("/proc/self/cgroup");
  return host_name() + std::string(std::istreambuf_iterator<char>(list), {});
}

int share_of_cores(int cores, std::optional<double> quota, Neighbours neighbours) {
  const double of_quota = std::ceil(quota.value_or(INFINITY)) / neighbours.in_cgroup;
  const int of_cores = cores / neighbours.on_cores;
  return std::max(static_cast<int>(std::min<double>(of_cores, of_quota)), 1);
}

void share_cores(Neighbours neighbours) {
  if (is_set_by_program || count_in("OMP_NUM_THREADS") > 0) return;
  const cpu_set_t mask = affinity();
  thread_count() = std::min(share_of_cores(CPU_COUNT(&mask), cpu_quota(), neighbours), threads());
}

int threads() { return thread_count(); }

void set_threads(int count) {
  if (count < 1) fail("set_threads: the count must be at least 1, got {}", count);
  is_set_by_program = true;
  thread_count() = within_limit(count);
}

}  // namespace weft
