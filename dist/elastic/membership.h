// The state behind `Workers`: which workers are in a round, and whether it commits.
//
// A round is a transaction. Each rank reduces into scratch memory within its outer group, which has
// the rank of the same number from every worker. All then learn one decision, and only then does
// anything change.
#pragma once

#include <weft/autograd/named_tensors.h>
#include <weft/dist/workers.h>

#include <functional>

namespace weft::dist {

struct JoinRequest {
  /// Describes the model and the options, and must be the same for all workers.
  std::string signature;
  std::int64_t rounds = 0;  ///< the number that this worker has applied
};

struct JoinReply {
  /// The state to continue from. Without one this is the first worker, which must `send_state`.
  std::optional<NamedTensors> state;
  /// Whether another worker has that state too, and already counts its samples.
  bool is_copy = true;
};

struct RoundRequest {
  std::int64_t rounds = 0;  ///< the number that this worker has applied
  std::int64_t step = 0;    ///< the round began after this step
  double samples = 0;
  bool is_valid = true;  ///< false if the worker is left out, as when its values are not finite
  bool is_last = false;
};

/// A worker's index among the current workers, and their number.
struct Position {
  int index = 0;
  int count = 1;
};

struct CommitDecision {
  enum Kind {
    committed,
    /// Nothing was reduced, since too few workers are left. The same request must be sent again.
    postponed,
    /// The others have continued without this worker, which must `join` again.
    fenced,
  };

  Kind kind = fenced;
  std::map<int, RoundRequest> requests = {};  ///< by the workers' numbers
  Position position = {};
  /// Whether this worker must call `send_state` once it has acted on the decision.
  bool must_send_state = false;
  std::int64_t bytes_sent = 0;  ///< by this rank
};

using detail::Membership;

}  // namespace weft::dist

class weft::detail::Membership {
 public:
  /// The outer group is null for a worker that is alone. A retry calls this again with another.
  using Reduce = std::function<void(const std::shared_ptr<GroupImpl>& outer_group)>;

  explicit Membership(dist::Group own) : group(std::move(own)) {}
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  virtual ~Membership() = default;

  static Membership& of(const dist::Workers& workers) { return *workers.membership_; }

  /// Waits until this worker is a member.
  virtual dist::JoinReply join(const dist::JoinRequest& request) = 0;
  /// Sends this worker's state to those that are joining.
  virtual void send_state(const NamedTensors& state) = 0;

  /// Runs on a thread of its own, and so does not use `group`.
  virtual dist::CommitDecision round(const dist::RoundRequest& request, const Reduce& reduce) = 0;
  /// Cancels a round that nobody will wait for, if that can be done.
  virtual void disconnect() {}

  /// Every worker's `own`, by index. An elastic worker gets only its own.
  virtual std::map<int, NamedTensors> collect(const NamedTensors& own) = 0;

  /// Gives all of this worker's ranks one decision, with the bytes that they sent together.
  void synchronize(dist::CommitDecision& decision);

  const dist::Group group;
  dist::Position position;
  /// Only one optimizer at a time may run rounds.
  bool is_taken = false;
};
