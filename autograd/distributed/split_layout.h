// Which rank holds which indices of a global tensor. This is arithmetic alone; global.h moves data.
#pragma once

#include <optional>

#include "autograd/distributed/process_group.h"

namespace weft {

/// The indices from `begin` up to but not including `end`.
struct IndexRange {
  std::int64_t begin;
  std::int64_t end;
};

/// One dimension is cut into runs of indices, and a rank holds its runs joined in their order.
/// `distribute` gives each rank one run. A `cat` of two views gives it two, and moves nothing.
struct SplitLayout {
  struct Run {
    int rank;
    std::int64_t length;

    bool operator==(const Run&) const = default;
  };

  std::shared_ptr<ProcessGroup> group;
  int dim = 0;
  std::vector<Run> runs = {};  ///< none is empty, and neighbours have different ranks

  /// Rank r holds the next `counts[r]` indices.
  static SplitLayout of_counts(std::shared_ptr<ProcessGroup> group, int dim,
                               const std::vector<std::int64_t>& counts);
  /// Each rank holds its `Group::share`.
  static SplitLayout even(std::shared_ptr<ProcessGroup> group, int dim, std::int64_t size);

  bool operator==(const SplitLayout&) const = default;
  void append(Run run);

  /// The size of the whole along `dim`.
  std::int64_t size() const;
  /// This rank's runs, as indices of the whole.
  std::vector<IndexRange> own_ranges() const;
  /// How many of the indices below `end` this rank holds.
  std::int64_t own_count(std::int64_t end = INT64_MAX) const;
  /// The shape of this rank's part.
  Shape own_shape(Shape whole) const;

  SplitLayout along(int other_dim) const { return {group, other_dim, runs}; }
  SplitLayout sliced(std::int64_t begin, std::int64_t end) const;
  SplitLayout repeated(std::int64_t times) const;
  /// The layout after a reshape, if every rank can keep its elements.
  std::optional<SplitLayout> reshaped(const Shape& from, const Shape& to) const;
};

}  // namespace weft
