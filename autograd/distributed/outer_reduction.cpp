// The second stage of a reduction over two groups, as in HSDP. The first leaves each rank its shard
// of one machine's gradient, so only shards travel between the machines.
#include "autograd/engine/gradient_table.h"
#include "autograd/engine/variable.h"

namespace weft {

void finish_reduction(const ProcessGroup& group, GradReducer& reducer, GradientTable& table,
                      const std::vector<Tensor>& variables,
                      const std::vector<Invariant>& invariants) {
  table.is_mixed |= reducer.is_mixed;
  ByGroup<std::vector<GradientEntry>> unfinished;
  for (GradientEntry& entry : reducer.finish()) {
    const std::shared_ptr<ProcessGroup> outer = entry.target->variable->outer.group;
    outer ? unfinished[outer].push_back(std::move(entry)) : table.put(std::move(entry));
  }
  // The other machines may have gradients, or counts to compare, even if this one has none.
  const auto join = [&](const Record& leaf) {
    const Placement* placement = placement_of(leaf);
    if (placement != nullptr && placement->group.get() == &group && leaf.variable->outer.group)
      unfinished[leaf.variable->outer.group];
  };
  for (const Tensor& variable : variables) join(*TensorImpl::of(variable).record);
  for (const auto& [number, entry] : table.entries) {
    if (!entry.is_local) join(*entry.target);
  }

  double outer_factor = 1;
  for (auto& [outer, entries] : unfinished) {
    BackwardPlan plan = reducer.outer_plan;
    for (const GradientEntry& entry : entries)
      plan.gradients.push_back({entry.target->variable->outer.slot, 0});
    // The exchange that opens a backward pass has been to the outer group already.
    OpeningChecks checks(*outer, plan.where, /*reduces=*/true);
    if (!context().is_in_backward) checks.ride_with(plan, invariants);
    const std::unique_ptr<GradReducer> second = outer->open(plan);
    outer_factor = second->factor;
    for (; !entries.empty(); entries.pop_back())  // the last slots are the first to arrive
      second->offer(entries.back().target->variable->outer.slot, array_of(entries.back().wait()));
    table.is_mixed |= second->is_mixed;
    for (GradientEntry& entry : second->finish()) table.put(std::move(entry));
  }
  reducer.factor *= outer_factor;
}

}  // namespace weft
