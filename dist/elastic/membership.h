// The state behind `Workers`: who is in a round, and whether it counts.
//
// A round is a transaction. Each rank reduces into scratch with the ranks that have its place in
// the other workers, its lane; all then learn one verdict; and only then does anything change.
#pragma once

#include <weft/autograd/named_tensors.h>
#include <weft/dist/workers.h>

#include <functional>

namespace weft::dist {

class GroupImpl;

/// What a worker brings to a round.
struct RoundRequest {
  std::int64_t rounds = 0;  ///< that it has applied
  std::int64_t step = 0;    ///< after which this one began
  double samples = 0;
  bool is_sound = true;
  bool is_last = false;
};

/// A worker's place among those that go on.
struct Roll {
  int place = 0;
  int count = 1;
};

struct CommitDecision {
  enum Kind {
    committed,
    /// Nothing was reduced, since too few workers are left. The same ballot is to come again.
    postponed,
    /// The others have gone on without this worker, which must `enter` again.
    fenced,
  };

  Kind kind = fenced;
  /// By the workers' numbers.
  std::map<int, RoundRequest> ballots = {};
  Roll roll = {};
  /// Whether this worker is to `give` its state, once it has acted on the verdict.
  bool must_give = false;
  std::int64_t bytes_sent = 0;  ///< by this rank
};

struct Admission {
  /// What to go on from. With none, this is the first worker, and must `give` its own.
  std::optional<NamedTensors> state;
  /// Whether another worker has that state too, and answers for its samples.
  bool is_copy = true;
};

class Membership {
 public:
  /// Gets the lane, which is null for a worker that is alone. It may be called again, with another.
  using Reduce = std::function<void(const std::shared_ptr<GroupImpl>& lane)>;

  explicit Membership(Group own) : group(std::move(own)) {}
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  virtual ~Membership() = default;

  static Membership& of(const Workers& workers) { return *workers.assembly_; }

  /// Waits to be one of the workers. All must give the same `terms`.
  virtual Admission enter(const std::string& terms, std::int64_t rounds) = 0;
  virtual void give(const NamedTensors& state) = 0;

  /// Runs on a thread of its own, and so does not use `group`.
  virtual CommitDecision round(const RoundRequest& ballot, const Reduce& reduce) = 0;
  /// Cuts short a round that nobody will wait for, if that can be done.
  virtual void hang_up() {}

  /// Every worker's `own`, by place; or only this one's, where the workers are not fixed.
  virtual std::map<int, NamedTensors> collect(const NamedTensors& own) = 0;

  /// Gives all of this worker's ranks one verdict, with the bytes that they sent together.
  void adopt(CommitDecision& verdict);

  const Group group;
  Roll roll;
  /// One optimizer at a time may hold rounds.
  bool is_taken = false;
};

}  // namespace weft::dist
