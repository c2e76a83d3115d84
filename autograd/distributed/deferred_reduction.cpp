// Finishing the reduction of gradients that a backward pass left local. The reducer itself is in
// dist/grad_sync/.
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>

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

/// The items behind this rank's gradients. One pass on its own has those of its loss's mean.
double weight_of(const GradientTable& table) {
  if (table.count || table.passes.empty()) return table.count.value_or(0);
  const std::vector<Denominator>& means = table.checks.denominators;
  return table.spans_ranks || means.empty() ? 1 : host_value(means.front().count);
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
  const double weight = weight_of(table);
  if (!table.spans_ranks) reduced.checks.count_as(weight);
  const std::vector<Invariant> invariants = std::exchange(reduced.checks.invariants, {});
  // DiLoCo's pseudo-gradients come from no pass, and its workers are not replicas.
  const bool is_checked = !table.passes.empty() || table.entries.empty();
  double own_factor = 1;
  for (const auto& [group, entries] : local) {
    BackwardPlan plan{where, action, {}, {}, weight};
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
    OpeningChecks checks(*group, where, /*reduces=*/true);
    if (is_checked) checks.ride_with(plan, invariants);
    const std::unique_ptr<GradReducer> reducer = group->open(plan);
    for (const GradientEntry* entry : entries) {
      reducer->offer(placement_of(*entry->target)->slot, array_of(entry->value));
    }
    finish_reduction(*group, *reducer, reduced, variables, invariants);
    own_factor = reducer->factor;
  }
  if (is_checked) count_pass();
  // A rank's own variables get the gradient of the same weighted loss.
  for (auto& [number, entry] : reduced.entries) {
    if (own_factor == 1 || placement_of(*entry.target) != nullptr) continue;
    entry.value = own_factor == 0 ? zeros_like(entry.value) : entry.wait() * own_factor;
  }
  return GradientTable::make(std::move(reduced));
}

Gradients reduce(const Gradients& gradients, Source where) {
  return reduce_for("reduce", gradients, {}, where);
}

}  // namespace weft
