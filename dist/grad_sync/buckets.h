#pragma once

#include "dist/grad_sync/agreement.h"
#include "dist/grad_sync/group_impl.h"

namespace weft::dist {

/// Packs gradients into buckets as backward completes them, and starts each bucket's reduction at
/// the place among the tape's collectives that all ranks agreed on.
///
/// A bucket of replicated variables is summed in place, and is then their gradients' memory. One of
/// sharded variables is summed into each rank's rows, and freed. Buckets are new in every pass, so
/// none overwrites what a `Gradients` holds.
class Buckets final : public GradReducer {
 public:
  Buckets(GroupImpl& reducer, const BackwardPlan& plan, double share);

  /// Call it in the order in which the buckets are to start.
  void add(const std::shared_ptr<Record>& leaf, std::int64_t slot,
           const Agreement::Gradient& agreed);
  /// Starts, in order, the buckets that are full and whose place has come.
  void start_ready();

  void passed_collective() override;
  void offer(std::int64_t slot, const Array& gradient) override;
  std::vector<GradientEntry> finish() override;

 private:
  /// What all the members of a bucket have in common.
  struct Kind {
    DType dtype;
    Device device;
    bool is_sharded;
    std::uint64_t barrier;

    bool operator==(const Kind&) const = default;
  };

  struct Bucket {
    Kind kind;
    std::int64_t after = 0;    // the collectives that must have run before it starts
    std::int64_t awaited = 0;  // the gradients that this rank has yet to offer
    std::int64_t size = 0;
    std::vector<std::int64_t> slots = {};
    Array buffer = {};
    std::shared_future<void> arrival = {};

    std::int64_t bytes() const { return size * size_of(kind.dtype); }
  };

  struct Member {
    std::shared_ptr<Record> leaf;
    std::size_t bucket = 0;
    std::int64_t offset = 0;
    bool is_reached_here = false;
    Array reduced = {};
  };

  Array place_of(const Member& member);
  void start(Bucket& bucket);
  void make_room_for(const Bucket& bucket);
  void wait_for_oldest();
  void count_sync_bytes(std::int64_t change);

  GroupImpl& reducer_;
  Source where_;
  double share_;
  /// Ranks agree on no order between this group's buckets and another group's collectives. So until
  /// the pass ends, none may wait for a bucket, and no GPU may start one.
  bool is_among_groups_;
  std::vector<Bucket> buckets_;
  std::map<std::int64_t, Member> members_;
  std::size_t started_ = 0;
  std::int64_t collectives_ = 0;
  std::deque<const Bucket*> in_flight_;  // those of sharded variables
  std::int64_t sync_bytes_ = 0;
};

}  // namespace weft::dist
