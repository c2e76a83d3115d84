// Finishing the reduction of gradients that a backward pass left local. The reducer itself is in
// dist/grad_sync/.
#include "autograd/engine/gradient_table.h"
#include "tensor/fail.h"

namespace weft {
namespace {

using Entries = std::vector<const GradientEntry*>;

/// The groups that this rank must reduce with, each with the gradients that are still local.
ByGroup<Entries> unfinished(const GradientTable& table, const std::vector<Tensor>& variables) {
  ByGroup<Entries> local;
  for (const Tensor& variable : variables) {
    if (const Placement* placement = placement_of(*TensorImpl::of(variable).record))
      local[placement->group];
  }
  std::set<std::shared_ptr<ProcessGroup>> finished;
  for (const auto& [number, entry] : table.entries) {
    const Placement* placement = placement_of(*entry.target);
    if (placement == nullptr) continue;
    Entries& entries = local[placement->group];
    if (entry.is_local) {
      entries.push_back(&entry);
    } else if (table.shared_counts.empty()) {
      finished.insert(placement->group);
    }
  }
  std::erase_if(local, [&](const auto& item) {
    return item.second.empty() && finished.contains(item.first);
  });
  return local;
}

}  // namespace

Gradients reduce_for(const char* action, const Gradients& gradients,
                     const std::vector<Tensor>& variables, Source where) {
  const GradientTable& table = GradientTable::of(gradients);
  const ByGroup<Entries> local = unfinished(table, variables);
  if (local.empty()) return gradients;

  GradientTable reduced = table;
  if (!table.spans_ranks) reduced.count.reset();  // it was this rank's alone
  reduced.spans_ranks = true;
  reduced.shared_counts.clear();
  for (const auto& [group, entries] : local) {
    BackwardPlan plan{where, action, {}, {}, table.count.value_or(table.passes.empty() ? 0 : 1)};
    plan.is_mixed = table.is_mixed;
    if (!table.shared_counts.empty()) {
      plan.action += fmt::format(
          " on gradients that span ranks, and so need global counts, accumulated with counts {}",
          fmt::join(table.shared_counts, ", "));
    }
    for (const GradientEntry* entry : entries) {
      if (entry->value.is_tracked()) {
        fail(
            "{}: the gradient of shape {} is differentiable, and a reduction would cut it off its "
            "tape",
            action, entry->value.shape());
      }
      plan.gradients.push_back({placement_of(*entry->target)->slot, 0});
    }
    const std::unique_ptr<GradReducer> reducer = group->open(plan);
    for (const GradientEntry* entry : entries) {
      reducer->offer(placement_of(*entry->target)->slot, array_of(entry->value));
    }
    finish_reduction(*group, *reducer, reduced, variables);
  }
  return GradientTable::make(std::move(reduced));
}

Gradients reduce(const Gradients& gradients, Source where) {
  return reduce_for("reduce", gradients, {}, where);
}

}  // namespace weft
