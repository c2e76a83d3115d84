// The state behind a `Group` of more than one rank: its communicator and the variables it shares.
#pragma once

#include <weft/dist/group.h>

#include "autograd/distributed/process_group.h"
#include "dist/collectives/communicator.h"

namespace weft::detail {

class GroupImpl final : public ProcessGroup {
 public:
  /// The options' timeout must be set. A later group has a higher `id`.
  GroupImpl(std::unique_ptr<dist::Transport> transport, const dist::InitOptions& options,
            std::uint64_t id = 0, int local_rank = 0)
      : communicator_(std::move(transport), *options.timeout),
        options_(options),
        id_(id),
        local_rank_(local_rank) {}

  /// The group with this state, which for null is a group of one with that local rank.
  static dist::Group group(const std::shared_ptr<ProcessGroup>& state, int local_rank = 0);
  /// Null for a group of one.
  static const std::shared_ptr<GroupImpl>& of(const dist::Group& group) { return group.state_; }

  dist::Communicator& communicator() { return communicator_; }
  const dist::Communicator& communicator() const { return communicator_; }
  const dist::InitOptions& options() const { return options_; }

  /// Gives a variable the next slot. Every rank adds the same ones, in the same order.
  [[nodiscard]] Placement add(const std::shared_ptr<Record>& leaf);
  /// Null if the variable has been destroyed.
  std::shared_ptr<Record> variable_in(std::int64_t slot) const { return slots_.at(slot).lock(); }
  /// Call it only once all those variables are gone.
  void forget_slots() { slots_.clear(); }

  std::unique_ptr<GradReducer> open(const BackwardPlan& plan) override;  // in grad_sync/reducer.cpp
  std::uint64_t id() const override { return id_; }
  int size() const override { return communicator_.size(); }
  int rank() const override { return communicator_.rank(); }
  bool has_left() const override { return communicator_.has_left(); }
  const std::vector<int>& job_ranks() const override { return communicator_.job_ranks(); }
  std::vector<std::pair<std::int64_t, std::shared_ptr<Record>>> variables() const override;
  std::uint64_t calls() const override { return communicator_.calls(); }
  bool overlaps() const override { return options_.overlap; }
  std::pair<std::int64_t, std::int64_t> own_share(std::int64_t count) const override;
  std::shared_future<void> start_all_gather(const std::string& what, const std::string& where,
                                            std::vector<ShardAndWhole> gathers) override;
  Array sum(const char* what, Source where, const Array& x) override;
  std::vector<std::string> all_gather_bytes(const char* what, Source where,
                                            std::string_view bytes) override;

  // In collectives/collectives.cpp.
  std::pair<Tensor, std::int64_t> all_reduce(const char* op, const Operand& x,
                                             std::int64_t count) override;
  Tensor all_gather(const char* op, const Operand& x) override;
  Tensor all_to_all(const char* op, const Operand& x,
                    const std::vector<std::int64_t>& rows) override;

  /// The group that this one was split from, if that still exists.
  std::shared_ptr<GroupImpl> parent() const { return parent_.lock(); }
  /// The ranks whose number in their own `subgroup` is this rank's. The first call for a subgroup
  /// is a collective, and later ones give the same group.
  dist::Group counterparts(const std::shared_ptr<GroupImpl>& subgroup, Source where);

 private:
  friend class dist::Group;

  dist::Communicator communicator_;
  dist::InitOptions options_;
  std::uint64_t id_;
  int local_rank_;
  std::vector<std::weak_ptr<Record>> slots_;
  std::weak_ptr<GroupImpl> parent_;
  std::map<std::weak_ptr<GroupImpl>, dist::Group, std::owner_less<>> counterparts_;
};

}  // namespace weft::detail

namespace weft::dist {

using detail::GroupImpl;

inline std::int64_t bytes_sent_by(const std::shared_ptr<GroupImpl>& group) {
  return group ? group->communicator().bytes_sent() : 0;
}

/// Whether all the ranks of `part` are in `whole`.
bool contains(const Group& whole, const Group& part);
/// The group with just the ranks of both: one of them, if it contains the other, or else the group
/// that they were split from, if they are a row and a column of it.
std::optional<Group> joint_group(const Group& a, const Group& b);

/// All the ranks of a variable's one or two placements, or a group of one.
Group placement_ranks(const Tensor& variable);

/// Rank 0's array. The others pass one of its shape, dtype and device, which may be only metadata.
Array broadcast_array(Communicator& communicator, const Call& call, const Array& x);

/// One rank's `Group::share` of `count` items, and the sizes of all ranks' shares.
Share even_share(std::int64_t count, int ranks, int rank);
std::vector<std::int64_t> even_shares(std::int64_t count, int ranks);

/// Flat views of an array and of this rank's rows of it, as the communicator takes them.
Communicator::ShardedArray sharded_array(const Array& part, const Array& whole, int ranks);

}  // namespace weft::dist
