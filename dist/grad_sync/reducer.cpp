// The gradient reducer, behind both `replicate` (DDP) and `shard` (FSDP). It packs gradients into
// buckets as backward completes them, and starts each bucket's reduction at the point among the
// tape's collectives that all ranks have agreed on.
//
// A bucket of replicated variables is all-reduced in place, and is then their gradients' memory.
// One of sharded variables is reduce-scattered, and freed. Buckets are new in every pass, so none
// overwrites what a `Gradients` holds. To the group of a second placement, a sharded variable is a
// replicated one with the shape of its shard.
#include "autograd/debug/observer.h"
#include "autograd/engine/variable.h"
#include "dist/grad_sync/reducer_plan.h"
#include "dist/group_impl.h"
#include "tensor/compute.h"
#include "tensor/fail.h"

namespace weft::dist {
namespace {

struct Bucket {
  /// What all the gradients in a bucket have in common.
  struct Kind {
    DType dtype;
    Device device;
    bool is_sharded;
    std::uint64_t barrier;

    bool operator==(const Kind&) const = default;
  };

  Kind kind;
  std::int64_t after = 0;    // the collectives that must have run before it starts
  std::int64_t pending = 0;  // the gradients that this rank has yet to offer
  std::int64_t size = 0;
  std::vector<std::int64_t> slots = {};
  Array buffer = {};
  std::shared_future<void> arrival = {};

  std::int64_t bytes() const { return size * size_of(kind.dtype); }
};

struct Entry {
  std::shared_ptr<Record> leaf;
  Array like;  // the shape and layout of the gradient that is offered
  std::size_t bucket = 0;
  std::int64_t offset = 0;
  bool is_reached_here = false;
  Array reduced = {};
};

class BucketReducer final : public GradReducer {
 public:
  BucketReducer(GroupImpl& group, const BackwardPlan& plan, const ReducerPlan& agreed)
      : group_(group), where_(plan.where), has_other_groups_(plan.has_other_groups) {
    is_mixed = agreed.is_mixed;
    factor = agreed.weight;
    outer_plan = {.where = plan.where,
                  .action = plan.action + ", over a second group",
                  .collectives = {},
                  .gradients = {},
                  .weight = agreed.total_weight,
                  .is_mixed = agreed.is_mixed};
    for (const auto& [slot, gradient] : agreed.gradients) add(slot, gradient);
    start_ready();
  }

  void passed_collective() override {
    ++collectives_;
    start_ready();
  }

  void offer(std::int64_t slot, const Array& gradient) override {
    const Entry& entry = entries_.at(slot);
    {
      // This is the only copy of the gradient, which also weights it among the ranks.
      const Array view = bucket_view(entry);
      const Array weight = Array::number(factor, view.dtype());
      map_into(formulas::Multiply{}, gradient.to(view.dtype()).to(view.device()),
               weight.broadcast_to(view.shape()), view);
    }
    --buckets_[entry.bucket].pending;
    start_ready();
  }

  std::vector<GradientEntry> finish() override {
    has_other_groups_ = false;
    start_ready();
    std::vector<GradientEntry> gradients;
    gradients.reserve(entries_.size());
    for (auto& [slot, entry] : entries_)
      gradients.push_back({entry.leaf, constant(std::exchange(entry.reduced, {})), false,
                           buckets_[entry.bucket].arrival});
    return gradients;
  }

 private:
  /// Buckets start in the order in which their gradients are added.
  void add(std::int64_t slot, const ReducerPlan::Gradient& agreed) {
    const std::shared_ptr<Record> leaf = group_.variable_in(slot);
    if (!leaf) {
      fail(
          "backward at {}: another rank has a gradient for replicated variable {}, which rank {} "
          "has destroyed",
          to_string(where_), slot, group_.communicator().rank());
    }
    if (leaf->output.dtype() == DType::bf16 && leaf->variable->trainable) {
      fail(
          "backward at {}: the replicated variable of shape {} is bf16, too coarse for a sum over "
          "ranks; keep it in f32, and compute under MixedPrecision",
          to_string(where_), leaf->output.shape());
    }
    const bool is_shard = is_sharded(*leaf) && leaf->variable->outer.group.get() == &group_;
    const Array like = is_shard ? array_of(leaf->variable->part).meta() : leaf->output;
    const Bucket::Kind kind{like.dtype(), like.device(), is_sharded(*leaf) && !is_shard,
                            leaf->variable->barrier};
    if (buckets_.empty() || buckets_.back().kind != kind ||
        buckets_.back().bytes() + like.bytes() > group_.options().bucket_bytes) {
      buckets_.push_back({kind, buckets_.empty() ? 0 : buckets_.back().after});
    }
    Bucket& bucket = buckets_.back();
    entries_[slot] = {leaf, like, buckets_.size() - 1, bucket.size, agreed.is_reached_here};
    bucket.slots.push_back(slot);
    bucket.size += like.size();
    bucket.after = std::max(bucket.after, agreed.after);
    bucket.pending += agreed.is_reached_here ? 1 : 0;
  }

  /// Starts, in order, the buckets that are full and whose collectives have run.
  void start_ready() {
    for (; started_ < buckets_.size(); ++started_) {
      Bucket& bucket = buckets_[started_];
      if (bucket.pending > 0 || bucket.after > collectives_) return;
      if (has_other_groups_ && !(bucket.kind.device.is_cpu() && group_.overlaps())) return;
      start(bucket);
      if (group_.overlaps()) continue;
      bucket.kind.is_sharded ? wait_for_oldest() : await(bucket.arrival);
    }
  }

  void start(Bucket& bucket) {
    std::vector<Communicator::ShardedArray> sharded;
    for (const std::int64_t slot : bucket.slots) {
      Entry& entry = entries_.at(slot);
      const Array view = bucket_view(entry);
      if (!entry.is_reached_here) fill_into(0, view);
      entry.reduced = view;
      if (!bucket.kind.is_sharded) continue;
      entry.reduced = Array::empty_like(shard_spec_of(*entry.leaf)->part_of(view));
      sharded.push_back(sharded_array(entry.reduced, view, group_.size()));
    }
    if (Observer* observer = context().active.observer) {
      std::vector<std::shared_ptr<Record>> leaves(bucket.slots.size());
      for (std::size_t i = 0; i < leaves.size(); ++i) leaves[i] = entries_.at(bucket.slots[i]).leaf;
      observer->bucket_starts(group_, leaves, bucket.bytes());
    }
    const Array buffer = std::exchange(bucket.buffer, {});
    Call call =
        call_on(fmt::format("reduce {}gradients {} to {} ", sharded.empty() ? "" : "sharded ",
                            bucket.slots.back(), bucket.slots.front()),
                buffer, false, where_);
    Communicator& communicator = group_.communicator();
    if (bucket.kind.is_sharded) {
      bucket.arrival = communicator.start_reduce_scatter(std::move(call), std::move(sharded));
      in_flight_.push_back(&bucket);
    } else {
      bucket.arrival = communicator.start_all_reduce(std::move(call), buffer);
    }
  }

  /// The gradient's part of its bucket, laid out as the variable is.
  Array bucket_view(const Entry& entry) {
    Bucket& bucket = buckets_[entry.bucket];
    if (!bucket.buffer.defined()) {
      if (bucket.kind.is_sharded) make_room_for(bucket);
      bucket.buffer = Array::empty({bucket.size}, bucket.kind.dtype, bucket.kind.device);
    }
    const Array& like = entry.like;
    return bucket.buffer.slice(0, entry.offset, entry.offset + like.size())
        .view_as(like.shape(), like.memory_order());
  }

  /// Bounds the memory: only the buckets of this FSDP unit and of the one before stay in flight.
  void make_room_for(const Bucket& bucket) {
    const auto past = [&](auto from, std::uint64_t barrier) {
      return std::find_if(from, in_flight_.rend(),
                          [&](const Bucket* other) { return other->kind.barrier != barrier; });
    };
    auto older = past(in_flight_.rbegin(), bucket.kind.barrier);
    if (older != in_flight_.rend()) older = past(older, (*older)->kind.barrier);
    for (auto count = in_flight_.rend() - older; count > 0 && !has_other_groups_; --count)
      wait_for_oldest();
    count_sync_bytes(bucket.bytes());
  }

  void wait_for_oldest() {
    await(in_flight_.front()->arrival);
    count_sync_bytes(-in_flight_.front()->bytes());
    in_flight_.pop_front();
  }

  void count_sync_bytes(std::int64_t change) {
    sync_bytes_ += change;
    Profiler::count("sync buffers", sync_bytes_);
  }

  GroupImpl& group_;
  Source where_;
  /// Ranks agree on no order between this group's buckets and another group's collectives. So until
  /// the pass ends, none may wait for a bucket, and no GPU may start one.
  bool has_other_groups_;
  std::vector<Bucket> buckets_;
  std::map<std::int64_t, Entry> entries_;  // by slot
  std::size_t started_ = 0;
  std::int64_t collectives_ = 0;
  std::deque<const Bucket*> in_flight_;  // those of sharded variables
  std::int64_t sync_bytes_ = 0;
};

}  // namespace
}  // namespace weft::dist

std::unique_ptr<weft::GradReducer> weft::detail::GroupImpl::open(const BackwardPlan& plan) {
  return std::make_unique<dist::BucketReducer>(*this, plan,
                                               dist::agree_on_plan(communicator_, plan));
}
