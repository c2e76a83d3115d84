// All that the engine knows of other ranks. dist/ implements it.
#pragma once

#include <functional>
#include <future>
#include <map>

#include "autograd/debug/profiler.h"
#include "autograd/engine/tape.h"

namespace weft {

struct GroupChecks;

/// Where a variable lives: on this rank alone, or as number `slot` of those that `group` shares.
struct Placement {
  std::shared_ptr<ProcessGroup> group;
  std::int64_t slot = 0;
};

/// One entry of `Gradients`. It is local, in flight or reduced.
struct GradientEntry {
  std::shared_ptr<Record> target;
  Tensor value;  ///< for a sharded variable, whole while it is local, and then this rank's rows
  /// This rank's share of a gradient that other ranks have shares of too.
  bool is_local = false;
  /// While valid and not ready, the value is in flight.
  std::shared_future<void> arrival;
  /// If defined, a scalar that the value is multiplied by whenever it is read. So an optimizer
  /// finds each clipped gradient in the cache, and no second copy of them all is ever stored.
  Tensor factor = {};

  Tensor wait() const;
};

/// What one rank is about to do in a backward pass, as far as one group is concerned.
struct WEFT_API BackwardPlan {
  struct Collective {
    std::uint64_t ticket = 0;  ///< its number among the group's calls
    const char* op = "";
    Source where;
  };
  struct Gradient {
    std::int64_t slot;
    std::int64_t after;  ///< it is complete once this many of the collectives have run
  };

  Source where;
  /// What the rank is doing, in words, with all else that must be the same on every rank.
  std::string action;
  /// The collectives whose rules it will run, in that order.
  std::vector<Collective> collectives;
  std::vector<Gradient> gradients;
  /// This rank's weight among the ranks, in any unit.
  double weight = 1;
  /// Whether the pass also involves other groups. Ranks then agree on no order across them.
  bool has_other_groups = false;
  /// Whether bf16 went into this rank's gradients.
  bool is_mixed = false;
  /// These go along. `compare_checks` gets every rank's, before any gradient is sent.
  std::string checks = {};
  std::function<void(const std::vector<std::string>&)> compare_checks = {};
};

/// Reduces the gradients of one backward pass, as DDP's reducer does; see dist/grad_sync/.
class GradReducer {
 public:
  virtual ~GradReducer() = default;

  /// The rule of the plan's next collective has run.
  virtual void passed_collective() = 0;
  /// A gradient in the plan is complete.
  virtual void offer(std::int64_t slot, const Array& gradient) = 0;
  /// The reduced gradients, perhaps still in flight, of the variables that any rank reached.
  virtual std::vector<GradientEntry> finish() = 0;

  /// Whether bf16 went into any rank's gradients.
  bool is_mixed = false;
  /// What this rank's gradients are multiplied by: 1, unless ranks accumulated different counts.
  double factor = 1;
  /// The plan of this group's ranks together, with the sum of their weights and no gradients yet.
  BackwardPlan outer_plan;
};

/// The ranks that share some variables and collectives.
class WEFT_API ProcessGroup : public std::enable_shared_from_this<ProcessGroup> {
 public:
  ProcessGroup();
  virtual ~ProcessGroup();
  /// A process without one skips all that concerns ranks.
  static bool any_exists() { return existing.load(std::memory_order_relaxed) > 0; }

  /// Compares `plan` with those of the other ranks, and throws on all of them if they conflict.
  virtual std::unique_ptr<GradReducer> open(const BackwardPlan& plan) = 0;
  /// Grows with each new group. Every rank sees any two groups in the same order.
  virtual std::uint64_t id() const = 0;
  virtual int size() const = 0;
  virtual int rank() const = 0;
  virtual bool has_left() const = 0;
  /// Each rank's number in the whole job.
  virtual const std::vector<int>& job_ranks() const = 0;
  /// How many ranks are in both.
  int common_ranks(const ProcessGroup& other) const;
  /// Those that are placed on it and still exist, with their slots.
  virtual std::vector<std::pair<std::int64_t, std::shared_ptr<Record>>> variables() const = 0;
  /// The number of collectives so far, which is the same on every rank.
  virtual std::uint64_t calls() const = 0;
  /// Whether communication is to run beside computation.
  virtual bool overlaps() const = 0;

  // For tensors that are split into the ranks' parts.

  /// Both lie in memory alike, without gaps, row by row.
  struct ShardAndWhole {
    Array part;
    Array whole;
  };
  /// Where this rank's part of so many items begins and ends.
  virtual std::pair<std::int64_t, std::int64_t> own_share(std::int64_t count) const = 0;
  /// Fills each whole with the ranks' parts, while this rank goes on.
  virtual std::shared_future<void> start_all_gather(const std::string& what,
                                                    const std::string& where,
                                                    std::vector<ShardAndWhole> gathers) = 0;
  virtual Array sum(const char* what, Source where, const Array& x) = 0;
  virtual std::vector<std::string> all_gather_bytes(const char* what, Source where,
                                                    std::string_view bytes) = 0;

  // The collectives of the tape, for global tensors. `op` is their name there.

  /// It also adds up a count of each rank's, on the host.
  virtual std::pair<Tensor, std::int64_t> all_reduce(const char* op, const Operand& x,
                                                     std::int64_t count) = 0;
  virtual Tensor all_gather(const char* op, const Operand& x) = 0;
  virtual Tensor all_to_all(const char* op, const Operand& x,
                            const std::vector<std::int64_t>& rows) = 0;

  const std::unique_ptr<GroupChecks> checks;
  std::int64_t implicit_gathers = 0;
  /// Whether its ranks hold the parts of a layer, and so take the same rows.
  bool is_tensor_parallel = false;

 private:
  static std::atomic<int> existing;
};

/// How many ranks the groups, which all have this one, span together.
int count_ranks(std::vector<std::shared_ptr<ProcessGroup>> groups);

/// Something for each group, in an order that all ranks agree on.
struct OlderFirst {
  bool operator()(const std::shared_ptr<ProcessGroup>& a,
                  const std::shared_ptr<ProcessGroup>& b) const {
    return a->id() < b->id();
  }
};
template <class T>
using ByGroup = std::map<std::shared_ptr<ProcessGroup>, T, OlderFirst>;

}  // namespace weft
