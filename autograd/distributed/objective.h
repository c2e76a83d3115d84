// What a backward pass means across ranks. One process has one loss, and so do N ranks.
//
// Each rank starts from 1/N of the seed, so the ranks' gradients for the copies of a value add up
// to the gradient of that one loss. A placement adds them for its variable. This adds them for a
// bare one that the ranks are known to share, since it has met a global tensor. Any other is its
// rank's own, and has its gradient already.
#pragma once

#include <weft/autograd/backward.h>

#include <unordered_set>

#include "autograd/engine/gradient_table.h"

namespace weft {

class Objective {
 public:
  /// The records are newest first. `is_loss` tells `backward` from `vjp`.
  Objective(Operand output, const VjpOptions& options, bool is_loss,
            std::vector<const Record*> records, std::vector<const Record*> targets);

  /// Adds the groups that the tape's collectives and buckets do not name, and opens the pass in
  /// each. It throws on every rank if the ranks would not get one process's gradient.
  ByGroup<std::unique_ptr<GradReducer>> open(const ByGroup<BackwardPlan>& plans,
                                             GradientTable& result);
  /// This rank's part of the seed.
  Tensor own_seed(const Tensor& seed) const;
  const Array* divisor_of(const Record& record) const { return terms_.divisor_of(record); }
  /// Sums the gradients that no reducer does. This follows the last reducer's last bucket.
  void finish(GradientTable& result) const;

 private:
  using Groups = std::vector<std::shared_ptr<ProcessGroup>>;
  using Records = std::unordered_set<const Record*>;

  Records shared_over(const ProcessGroup& group) const;
  bool is_output_shared(const ProcessGroup& group) const;
  void add_other_groups(ByGroup<BackwardPlan>& reached);
  void plan_sums(PendingChecks& checks);
  void expect_same_data(const Invariant& loss);
  void decide_on_output(const Groups& groups);

  Operand output_;
  const VjpOptions& options_;
  bool is_loss_;
  std::vector<const Record*> records_;
  std::vector<const Record*> targets_;
  ByGroup<Records> shared_;  // for each group with global tensors or tensor-parallel inputs
  int ranks_ = 1;
  int output_copies_ = 1;
  LossTerms terms_;
  std::vector<Invariant> invariants_;
  std::map<std::uint64_t, Groups> sums_;  // by the target's number
};

}  // namespace weft
