#include "autograd/distributed/process_group.h"

#include "autograd/distributed/invariants.h"

namespace weft {

std::atomic<int> ProcessGroup::existing = 0;

ProcessGroup::ProcessGroup() : checks(std::make_unique<GroupChecks>()) {
  ++existing;
  restart_checks();
}

ProcessGroup::~ProcessGroup() { --existing; }

int ProcessGroup::common_ranks(const ProcessGroup& other) const {
  if (&other == this) return size();
  return static_cast<int>(std::ranges::count_if(
      job_ranks(), [&](int rank) { return std::ranges::count(other.job_ranks(), rank) > 0; }));
}

// Groups either contain one another or cross, as the rows and columns of a device mesh do.
int count_ranks(std::vector<std::shared_ptr<ProcessGroup>> groups) {
  std::ranges::stable_sort(groups, std::greater(), &ProcessGroup::size);
  int count = 1;
  for (auto next = groups.begin(); next != groups.end(); ++next) {
    int counted = 1;
    for (auto larger = groups.begin(); larger != next; ++larger)
      counted = std::max(counted, (*next)->common_ranks(**larger));
    count = count * (*next)->size() / counted;
  }
  return count;
}

}  // namespace weft
