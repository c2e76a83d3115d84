#pragma once

#include <weft/autograd/gradients.h>

#include <optional>
#include <set>

#include "autograd/peers.h"

namespace weft {

/// What a `Gradients` holds.
struct GradientTable {
  /// By the target's number, so that a sum over the entries has the same order in every run.
  std::map<std::uint64_t, GradientEntry> entries;
  /// The backward passes that went into it.
  std::set<std::uint64_t> passes;
  /// The items that it is the mean of, if it was accumulated.
  std::optional<double> count;
  /// See `Plan`. It is emptied once the ranks have compared it.
  std::vector<double> shared_counts;

  void put(GradientEntry entry) {
    const std::uint64_t number = entry.target->number;
    entries.insert_or_assign(number, std::move(entry));
  }

  static const GradientTable& of(const Gradients& gradients);
  static Gradients make(GradientTable table);
};

/// Null for anything but a variable that other ranks hold too.
const Placement* placement_of(const Record& target);

}  // namespace weft
