// The state behind a `Group` of more than one rank: its connections, and the variables it shares.
#pragma once

#include <weft/dist/group.h>

#include "autograd/distributed/process_group.h"
#include "dist/collectives/communicator.h"

namespace weft::dist {

class GroupImpl final : public ProcessGroup, public std::enable_shared_from_this<GroupImpl> {
 public:
  GroupImpl(GlooTransport mesh, const InitOptions& options, int local_rank)
      : age_(mesh.channel()),
        communicator_(std::move(mesh)),
        options_(options),
        local_rank_(local_rank) {}

  /// The group with this state, which for null is a group of one.
  static Group group(const std::shared_ptr<ProcessGroup>& peers);
  static Group alone(int local_rank);
  /// Null for a group of one.
  static const std::shared_ptr<GroupImpl>& of(const Group& group) { return group.state_; }

  Communicator& communicator() { return communicator_; }
  const Communicator& communicator() const { return communicator_; }
  const InitOptions& options() const { return options_; }

  /// Gives a variable the next slot. Every rank adds the same ones, in the same order.
  void add(const std::shared_ptr<Record>& leaf);
  /// Once all those variables are gone.
  void forget_slots() { slots_.clear(); }

  std::unique_ptr<GradReducer> open(const BackwardPlan& plan) override;
  std::uint64_t age() const override { return age_; }
  int size() const override { return communicator_.size(); }
  std::uint64_t calls() const override { return communicator_.calls(); }
  bool overlaps() const override { return options_.overlap; }
  std::pair<std::int64_t, std::int64_t> own_share(std::int64_t count) const override;
  std::shared_future<void> start_all_gather(const std::string& what, const std::string& where,
                                            std::vector<ShardAndWhole> joinings) override;
  Array sum(const char* what, Source where, const Array& x) override;

 private:
  std::uint64_t age_;
  Communicator communicator_;
  InitOptions options_;
  int local_rank_;
  std::vector<std::weak_ptr<Record>> slots_;
};

/// Marks the op that made `result` as the group's latest collective, so that every backward pass
/// checks that all ranks run its rule or none does.
Tensor as_collective(Tensor result, const Group& group);

/// The size of each rank's `Group::share` of so many items.
std::vector<std::int64_t> even_shares(std::int64_t count, int ranks);

/// A whole and this rank's rows of it, each one stretch of memory, as the communicator takes them.
Communicator::Parted parted(const Array& part, const Array& whole, int ranks);

}  // namespace weft::dist
