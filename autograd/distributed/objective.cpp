#include "autograd/distributed/objective.h"

#include <weft/autograd/ops.h>

#include <ranges>

#include "autograd/distributed/global.h"
#include "autograd/engine/variable.h"

namespace weft {
namespace {

bool marks_own_rows(const Record& record, const ProcessGroup& group) {
  return record.primitive && record.primitive->traits.marks_own_rows &&
         record.shared_by->common_ranks(group) > 1;
}

bool is_collective_of(const Record& record, const ProcessGroup& group) {
  return record.collective != nullptr && record.group && record.group->common_ranks(group) > 1;
}

/// The group that a target is split over, if it is a global tensor.
std::shared_ptr<ProcessGroup> split_group(const Record& target, const VjpOptions& options) {
  for (const Tensor& x : options.with_respect_to) {
    if (is_global(x) && TensorImpl::of(x).record.get() == &target) return layout_of(x).group;
  }
  return target.variable ? target.variable->split_over : nullptr;
}

/// The groups of the first placed variable that the records depend on, target or not.
std::vector<std::shared_ptr<ProcessGroup>> groups_upstream(std::vector<const Record*> open) {
  for (std::unordered_set<const Record*> seen; !open.empty();) {
    const Record* record = open.back();
    open.pop_back();
    if (record == nullptr || !seen.insert(record).second) continue;
    if (placement_of(*record) != nullptr) return groups_of(*record);
    for (const Edge& edge : record->edges) open.push_back(edge.source.get());
  }
  return {};
}

}  // namespace

Objective::Objective(Operand output, const VjpOptions& options, bool is_loss,
                     std::vector<const Record*> records, std::vector<const Record*> targets)
    : output_(std::move(output)),
      options_(options),
      is_loss_(is_loss),
      records_(std::move(records)),
      targets_(std::move(targets)) {}

/// The records that the group's ranks share, unless they are the parts of a global tensor.
Objective::Records Objective::shared_over(const ProcessGroup& group) const {
  const auto has_own_inputs = [&](const Record* record) {
    return marks_own_rows(*record, group) ||
           (is_collective_of(*record, group) && record->shared_by.get() != &group);
  };
  Records shared;
  // A program in which no rank ever holds rows of its own is a program for one process.
  if (!records_.empty() && std::ranges::none_of(records_, has_own_inputs))
    shared.insert(records_.front());
  for (const Record* record : records_) {
    if (has_own_inputs(record)) continue;
    if (record->shared_by.get() != &group && !shared.contains(record)) continue;
    for (const Edge& edge : record->edges) shared.insert(edge.source.get());
  }
  return shared;
}

/// Whether every path from a rank's own target to the output has a collective that gives all ranks
/// the same. The tape does not tell whose the constants are, so the values are compared too.
bool Objective::is_output_shared(const ProcessGroup& group) const {
  const auto found =
      std::ranges::find_if(shared_, [&](auto& x) { return x.first.get() == &group; });
  const auto is_known_shared = [&](const Record* record) {
    return found != shared_.end() && found->second.contains(record);
  };
  Records own;
  for (const Record* target : targets_) {
    if (!is_known_shared(target)) own.insert(target);
  }
  for (const Record* next : std::views::reverse(records_)) {
    const Record& record = *next;
    const auto is_own = [&](const Edge& edge) { return own.contains(edge.source.get()); };
    if (is_collective_of(record, group)) {
      const std::string_view kind = record.collective;
      const bool shares = kind == "all_reduce" || kind == "all_gather";
      if (!shares || record.group->common_ranks(group) < group.size()) own.insert(&record);
    } else if (marks_own_rows(record, group) || std::ranges::any_of(record.edges, is_own)) {
      own.insert(&record);
    }
  }
  return !own.contains(records_.front());
}

void Objective::plan_sums(PendingChecks& checks) {
  for (const Record* target : targets_) {
    Groups in_step = groups_of(*target);
    Groups sums;
    const std::shared_ptr<ProcessGroup> split = split_group(*target, options_);
    if (placement_of(*target) != nullptr) {
      // Buckets would cut a differentiable gradient off its tape.
      const bool is_summed = options_.differentiable && options_.reduce;
      if (is_summed) sums = replica_groups_of(*target);
      if (is_summed && is_sharded(*target)) {
        fail(
            "vjp: the gradient of a sharded variable is this rank's rows, and cannot be "
            "differentiable; name only other tensors in with_respect_to, or use replicate()");
      }
    } else if (!target->variable || !target->variable->is_anchor) {
      if (split) in_step.push_back(split);
      for (const auto& [group, shared] : shared_) {
        const auto overlaps = [&, &ranks = *group](const auto& other) {
          return other->common_ranks(ranks) > 1;
        };
        if (!shared.contains(target) || std::ranges::any_of(in_step, overlaps)) continue;
        sums.push_back(group);
        in_step.push_back(group);
        checks.summed.insert(target->number);
        if (target->variable && is_due_at(output_.where()))
          invariants_.push_back(same_variable(*target, key_of("bare", sums_.size()), *group));
      }
    }
    if (!sums.empty()) sums_[target->number] = sums;
    if (count_ranks(in_step) < ranks_) checks.out_of_step.insert(target->number);
  }
}

/// Losses may be equal by chance, as with a head of zeros. With no collective to make them equal,
/// the ranks must have had the same data.
void Objective::expect_same_data(const Invariant& loss) {
  if (std::ranges::any_of(records_, [](const Record* record) { return record->group != nullptr; }))
    return;
  int left = 8;
  for (std::size_t age = 0; age < records_.size(); ++age) {
    for (const Edge& edge : records_[age]->edges) {
      if (edge.source || !edge.value.defined() || edge.value.is_number() || left-- <= 0) continue;
      invariants_.push_back(loss);
      invariants_.back().key = key_of("data", age, &edge - records_[age]->edges.data());
      invariants_.back().value = Checksum(edge.value);
    }
  }
}

/// How many ranks hold the output, and what must hold for that to be true.
void Objective::decide_on_output(const Groups& groups) {
  if (is_global(output_)) {
    output_copies_ = ranks_ / layout_of(output_).group->size();
    return;
  }
  const bool is_due_now = is_due_at(output_.where());
  Invariant whole{
      .what = "the loss",
      .remedy =
          "use global tensors (dist::from_local), or have every sum and mean over the batch cover "
          "all ranks, with dist::all_reduce(sum(x), world), dist::batch_mean or a loss with the "
          "group; dist::all_reduce(loss, world, Reduction::mean) asks for the mean of the ranks' "
          "losses, which may not be one process's loss",
      .key = key_of("loss"),
      .exact = key_of(ranks_),
      .scope = Invariant::Scope::loss};
  if (!is_loss_) {
    whole.what = "the output of vjp";
    whole.remedy =
        "the sum and the mean of the ranks' outputs could both be meant; for the sum, "
        "write backward(dist::all_reduce(sum(output * seed), world)), or use global "
        "tensors (dist::from_local)";
    whole.scope = Invariant::Scope::pass;
  }
  const auto is_placed = [](const Record* target) { return !groups_of(*target).empty(); };
  if (is_loss_ || terms_.has_means() || std::ranges::any_of(targets_, is_placed)) {
    output_copies_ = ranks_;
    std::ranges::copy(terms_.invariants(whole, array_of(output_), is_due_now),
                      std::back_inserter(invariants_));
    if (!terms_.has_means() && is_due_now) expect_same_data(whole);
    return;
  }
  Groups sharing;
  for (const std::shared_ptr<ProcessGroup>& group : groups) {
    const bool is_shared = is_output_shared(*group);
    if (is_shared) sharing.push_back(group);
    whole.group = group.get();
    whole.exact = is_shared ? 1 : 0;
    invariants_.push_back(is_shared ? terms_.invariants(whole, array_of(output_), is_due_now)[0]
                                    : whole);
  }
  output_copies_ = count_ranks(sharing);
}

/// Those of its global tensors and of its variables' placements.
void Objective::add_other_groups(ByGroup<BackwardPlan>& reached) {
  if (is_global(output_)) shared_[layout_of(output_).group];
  for (const Record* record : records_) {
    if (record->shared_by && record->primitive) shared_[record->shared_by];
  }
  for (auto& [group, shared] : shared_) {
    shared = shared_over(*group);
    reached[group];
  }
  for (const Record* target : targets_) {
    for (const std::shared_ptr<ProcessGroup>& group : groups_of(*target)) reached[group];
  }
  // A replicated model's mean is the mean over all ranks, whatever it is differentiated for.
  const bool skips_weights = !options_.with_respect_to.empty() && options_.reduce;
  if (output_.size() == 1 && !is_global(output_) && (skips_weights || !reached.empty()))
    terms_ = LossTerms(records_);
  if (skips_weights && terms_.has_means()) {
    for (const std::shared_ptr<ProcessGroup>& group : groups_upstream(records_)) {
      if (!group->has_left()) reached[group];
    }
  }
}

ByGroup<std::unique_ptr<GradReducer>> Objective::open(const ByGroup<BackwardPlan>& plans,
                                                      GradientTable& result) {
  // A pass within a rule is a part of that rule, and so only its exact adjoint.
  const bool is_outermost = !context().is_in_backward;
  ByGroup<BackwardPlan> reached = plans;
  if (is_outermost) add_other_groups(reached);
  if (reached.empty()) return {};
  result.spans_ranks |= options_.reduce || !shared_.empty();

  Groups groups;
  for (const auto& [group, plan] : reached) groups.push_back(group);
  ranks_ = count_ranks(groups);
  std::string action = options_.reduce ? "backward" : "backward without reducing";
  if (is_outermost && !records_.empty()) {
    invariants_ = invariants_of(is_global(output_) ? part_of(output_) : Tensor(output_));
    plan_sums(result.checks);
    decide_on_output(groups);
    if (!sums_.empty()) action += fmt::format(", to sum {} gradients", sums_.size());
  }

  // A pass that leaves its gradients local also leaves its checks to their reduction.
  const bool checks_now = is_outermost && result.spans_ranks;
  const bool ends_step = options_.reduce && (is_loss_ || std::ranges::any_of(targets_, [](auto* x) {
                                               return placement_of(*x) != nullptr;
                                             }));
  ByGroup<std::unique_ptr<GradReducer>> reducers;
  for (auto& [group, plan] : reached) {
    if (!checks_now && !plans.contains(group)) continue;
    plan.where = output_.where();
    plan.action = action;
    plan.is_mixed = result.is_mixed;
    plan.has_other_groups = reached.size() > 1;
    OpeningChecks checks(*group, plan.where, ends_step);
    if (checks_now) {
      checks.ride_with(plan, invariants_, terms_.numbers(), [&, &ranks = *group](const auto& all) {
        terms_.weigh(ranks, all, output_.where());
      });
    }
    reducers[group] = group->open(plan);
  }

  if (is_loss_ || ends_step) mark_compared(invariants_);
  if (checks_now && ends_step) count_pass();
  std::ranges::copy_if(invariants_, std::back_inserter(result.checks.invariants),
                       [&](const Invariant& invariant) {
                         return !checks_now || invariant.scope == Invariant::Scope::batch;
                       });
  result.checks.denominators = terms_.denominators();
  return reducers;
}

Tensor Objective::own_seed(const Tensor& seed) const {
  Tensor own;
  if (is_global(output_)) {
    const SharedScope scope(layout_of(output_).group);
    own = to_layout({seed, output_.where()}, layout_of(output_));
  } else {
    own = gathered(seed);
  }
  return output_copies_ == 1 ? own : own / output_copies_;
}

void Objective::finish(GradientTable& result) const {
  for (const auto& [number, groups] : sums_) {
    GradientEntry& entry = result.entries.at(number);
    for (const std::shared_ptr<ProcessGroup>& group : groups) {
      // Only where it is known to be shared, or a later pass would take own inputs for shared too.
      const bool is_shared =
          shared_.contains(group) && shared_.at(group).contains(entry.target.get());
      const SharedScope scope(is_shared ? group : nullptr);
      entry.value =
          group->all_reduce("the sum of a gradient", {entry.value, output_.where()}, 0).first;
    }
    entry.is_local = false;
  }
}

}  // namespace weft
