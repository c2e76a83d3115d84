// Sharded variables are lent whole to a call. What its ops save of them is only a claim, so their
// memory is freed when the call ends. Backward redeems the claims by gathering them once more.
#pragma once

#include <optional>

#include "autograd/distributed/process_group.h"

namespace weft {

/// The gathering of some sharded variables, with the values that they have now.
class AllGatherHandle {
 public:
  explicit AllGatherHandle(const std::vector<Tensor>& variables);

  /// Whether none of the variables has been written since.
  bool is_current(const std::vector<Tensor>& variables) const;
  /// A collective, unless it has started already.
  void start(const std::string& where);
  /// Starts it too. It can then be started again.
  std::vector<Array> wait(const std::string& where);

 private:
  std::shared_ptr<ProcessGroup> group_;
  std::string name_;
  std::vector<ProcessGroup::ShardAndWhole> gathers_;
  std::shared_future<void> arrival_;
};

/// Sharded variables that are gathered together: those of a module, down to the next barriers.
struct FsdpUnit {
  std::vector<Tensor> variables;
  /// The one to gather while this one computes.
  std::weak_ptr<FsdpUnit> next = {};
  std::optional<AllGatherHandle> ahead = {};
  bool is_lent = false;
};

class UnshardScope {
 public:
  /// `call()`, with the unit's variables whole.
  static Tensor during(FsdpUnit& unit, Source where, const std::function<Tensor()>& call);

  /// That of the innermost call on this thread, or null.
  static const std::shared_ptr<UnshardScope>& innermost();
  /// If `value` is a view of something that is lent now, leaves its outline and returns a claim.
  static SavedShardRef claim(Array& value);

  /// Adds to `due` the loans that must be redeemed before the record's rule runs, oldest first.
  static void find_due(const Record& record, std::vector<std::shared_ptr<UnshardScope>>& due);
  /// A collective. The gather for the loan that will follow, if any, starts too.
  void redeem(UnshardScope* following);

  const std::shared_ptr<ProcessGroup>& group() const { return group_; }
  const BackwardPlan::Collective& collective() const { return collective_; }

 private:
  std::shared_ptr<UnshardScope> outer_;
  std::shared_ptr<ProcessGroup> group_;
  BackwardPlan::Collective collective_;
  std::uint64_t number_ = 0;
  std::optional<AllGatherHandle> again_;        // from the call's end until it is redeemed
  std::vector<std::shared_ptr<Array>> wholes_;  // what the claims refer to
};

}  // namespace weft
