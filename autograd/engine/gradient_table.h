#pragma once

#include <weft/autograd/gradients.h>

#include <optional>
#include <set>

#include "autograd/distributed/replicas.h"

namespace weft {

using detail::GradientTable;

/// What a `Gradients` holds.
struct detail::GradientTable {
  /// By the target's number, so that a sum over the entries has the same order in every run.
  std::map<std::uint64_t, GradientEntry> entries;
  /// The backward passes that went into it.
  std::set<std::uint64_t> passes;
  /// For a pass that `only` has taken a part of, the targets whose gradients from it are missing.
  std::map<std::uint64_t, std::set<std::uint64_t>> left_out;
  /// The items that it is the mean of, if it was accumulated.
  std::optional<double> count;
  /// Whether other ranks' losses went into it, through a reduction or a collective. Its count is
  /// then that of all ranks' items, and else that of this rank's.
  bool spans_ranks = false;
  /// Whether bf16 went into it, on any rank whose gradients it holds.
  bool is_mixed = false;
  /// The counts that spanned ranks when they were accumulated, until the ranks have compared them.
  std::vector<double> shared_counts;
  PendingChecks checks = {};

  void put(GradientEntry entry) {
    const std::uint64_t number = entry.target->number;
    entries.insert_or_assign(number, std::move(entry));
  }

  /// Whether the ranks have one gradient for the target between them, whole or in parts.
  bool is_shared(const Record& target) const;

  static const GradientTable& of(const Gradients& gradients);
  static Gradients make(GradientTable table);
};

/// `reduce`, as a part of `action`. It also joins the ranks that share `variables` when this rank
/// has no gradient for any of those, since the others may have.
Gradients reduce_for(const char* action, const Gradients& gradients,
                     const std::vector<Tensor>& variables, Source where);

/// Puts the gradients of `group`'s reducer into `table`. Those of variables with a second placement
/// are first reduced over that too. As `reduce_for` does, it joins the ranks that share
/// `variables`, and compares the `invariants` there.
void finish_reduction(const ProcessGroup& group, GradReducer& reducer, GradientTable& table,
                      const std::vector<Tensor>& variables = {},
                      const std::vector<Invariant>& invariants = {});

/// Null for anything but a variable that other ranks hold too.
const Placement* placement_of(const Record& target);

}  // namespace weft
