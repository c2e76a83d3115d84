// A loss as a sum of terms. A mean over a rank's own rows becomes the mean over all ranks' rows
// when backward divides by the mean of the ranks' denominators, and not by this rank's. That is
// exact where the loss is linear in the mean, and all its other terms are the same on every rank.
#pragma once

#include <unordered_map>

#include "autograd/distributed/invariants.h"

namespace weft {

/// The number of items behind one of a loss's means. It may be on a GPU.
struct Denominator {
  Source where;
  Array count;
};

class LossTerms {
 public:
  LossTerms() = default;
  /// Takes the records of a pass, newest first.
  explicit LossTerms(const std::vector<const Record*>& records);

  bool has_means() const { return !means_.empty(); }
  /// What must be the same on all ranks, for them to have one loss. Values on a GPU count only if
  /// `with_gpu`.
  std::vector<Invariant> invariants(const Invariant& whole, const Array& loss, bool with_gpu) const;

  /// For the other ranks, whose `weigh` takes those of all.
  std::vector<double> numbers() const;
  void weigh(ProcessGroup& group, const std::vector<std::vector<double>>& all, Source where);

  /// What takes the place of a mean's denominator in its rule. Null if nothing does.
  const Array* divisor_of(const Record& record) const;
  std::vector<Denominator> denominators() const;

 private:
  struct Mean {
    const Record* record;
    /// The means that it is a mean of. If it is not over the ranks' own rows, one of these may be.
    std::vector<const Record*> inner;
    std::uint64_t below;  ///< stands for the denominators of all the batch means that it depends on
  };
  const Array& denominator_of(const Record& mean) const;

  std::vector<Mean> means_;
  std::vector<Array> shared_;  // the other terms, and the constant factors
  std::unordered_map<const Record*, Array> divisors_;
};

/// This waits if the scalar is on a GPU.
double host_value(const Array& scalar);

}  // namespace weft
