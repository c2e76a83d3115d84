// The replicated placement: which variables a group shares, and how their gradients become one.
#pragma once

#include <weft/dist/group.h>

#include "autograd/peers.h"
#include "dist/communicator.h"

namespace weft::dist {

/// The state behind a `Group` of more than one rank.
class Reducer final : public Peers, public std::enable_shared_from_this<Reducer> {
 public:
  explicit Reducer(const Rendezvous& rendezvous)
      : communicator_(rendezvous), age_(rendezvous.group) {}

  /// The group with this state, which for null is a group of one.
  static Group group(const std::shared_ptr<Peers>& peers);
  /// Null for a group of one.
  static const std::shared_ptr<Reducer>& of(const Group& group) { return group.state_; }

  Communicator& communicator() { return communicator_; }

  /// Makes a variable replicated. Every rank adds the same ones, in the same order.
  void add(const std::shared_ptr<Record>& leaf);

  std::unique_ptr<Exchange> open(const Plan& plan) override;
  std::uint64_t age() const override { return age_; }

 private:
  Communicator communicator_;
  std::uint64_t age_;
  std::vector<std::weak_ptr<Record>> slots_;
};

/// Marks the op that made `result` as the group's latest collective, so that every backward pass
/// checks that all ranks run its rule or none does.
Tensor as_collective(Tensor result, const Group& group);

}  // namespace weft::dist
