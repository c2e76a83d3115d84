// FSDP's all-gather. A sharded module's variables are gathered for the length of its call. Its ops
// save only references to them, so the memory is freed when the call ends, and backward gathers
// them once more.
#pragma once

#include <optional>

#include "autograd/distributed/process_group.h"

namespace weft {
namespace detail {
struct FsdpUnit;
}

/// The all-gather of some sharded variables, with the values that they have now.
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
struct detail::FsdpUnit {
  std::vector<Tensor> variables;
  /// The same module's variables that are sharded over another group, as tensor-parallel parts are.
  std::shared_ptr<FsdpUnit> rest = {};
  /// The one to prefetch while this one computes.
  std::weak_ptr<FsdpUnit> next = {};
  std::optional<AllGatherHandle> prefetch = {};
  bool is_gathered = false;
};
using detail::FsdpUnit;

/// One call of a unit. The records that it made keep it, for backward.
class UnshardScope : public std::enable_shared_from_this<UnshardScope> {
 public:
  /// Runs `call` with the unit's variables whole.
  static void during(FsdpUnit& unit, Source where, const std::function<void()>& call);

  /// If `value` is a view of something that is gathered now, leaves only its metadata, and returns
  /// a reference that will give the memory back.
  static SavedShardRef replace_by_ref(Array& value);

  /// Adds to `due` the calls that must be gathered again before the record's rule, oldest first.
  static void find_due(const Record& record, std::vector<std::shared_ptr<UnshardScope>>& due);
  /// A collective. It also prefetches the call that will follow, if any.
  void regather(UnshardScope* following);

  const std::shared_ptr<ProcessGroup>& group() const { return group_; }
  const BackwardPlan::Collective& collective() const { return collective_; }

 private:
  std::shared_ptr<UnshardScope> outer_;
  std::shared_ptr<ProcessGroup> group_;
  BackwardPlan::Collective collective_;
  std::uint64_t number_ = 0;
  std::optional<AllGatherHandle> again_;        // from the call's end until it is regathered
  std::vector<std::shared_ptr<Array>> wholes_;  // what the references refer to
};

}  // namespace weft
