#include "dist/grad_sync/buckets.h"

#include "autograd/debug/observer.h"
#include "autograd/engine/variable.h"
#include "tensor/compute.h"
#include "tensor/fail.h"

namespace weft::dist {

Buckets::Buckets(GroupImpl& reducer, const BackwardPlan& plan, double share)
    : reducer_(reducer),
      where_(plan.where),
      share_(share),
      is_among_groups_(plan.has_other_groups) {}

void Buckets::add(const std::shared_ptr<Record>& leaf, std::int64_t slot,
                  const Agreement::Gradient& agreed) {
  const Array& like = leaf->output;
  const Kind kind{like.dtype(), like.device(), is_sharded(*leaf), leaf->variable->barrier};
  if (buckets_.empty() || buckets_.back().kind != kind ||
      buckets_.back().bytes() + like.bytes() > reducer_.options().bucket_bytes) {
    buckets_.push_back({kind, buckets_.empty() ? 0 : buckets_.back().after});
  }
  Bucket& bucket = buckets_.back();
  members_[slot] = {leaf, buckets_.size() - 1, bucket.size, agreed.is_reached_here};
  bucket.slots.push_back(slot);
  bucket.size += like.size();
  bucket.after = std::max(bucket.after, agreed.after);
  bucket.awaited += agreed.is_reached_here ? 1 : 0;
}

void Buckets::passed_collective() {
  ++collectives_;
  start_ready();
}

void Buckets::offer(std::int64_t slot, const Array& gradient) {
  const Member& member = members_.at(slot);
  {
    // The one copy of the gradient, which also weights it for the mean over ranks.
    const Array place = place_of(member);
    const Array share = Array::number(share_, place.dtype());
    map_into(formulas::Multiply{}, gradient.to(place.dtype()).to(place.device()), share, place);
  }
  --buckets_[member.bucket].awaited;
  start_ready();
}

std::vector<GradientEntry> Buckets::finish() {
  is_among_groups_ = false;
  start_ready();
  std::vector<GradientEntry> entries;
  entries.reserve(members_.size());
  for (const auto& [slot, member] : members_)
    entries.push_back(
        {member.leaf, constant(member.reduced), false, buckets_[member.bucket].arrival});
  return entries;
}

void Buckets::start_ready() {
  for (; started_ < buckets_.size(); ++started_) {
    Bucket& bucket = buckets_[started_];
    if (bucket.awaited > 0 || bucket.after > collectives_) return;
    if (is_among_groups_ && !(bucket.kind.device.is_cpu() && reducer_.overlaps())) return;
    start(bucket);
    if (reducer_.overlaps()) continue;
    bucket.kind.is_sharded ? wait_for_oldest() : await(bucket.arrival);
  }
}

void Buckets::start(Bucket& bucket) {
  std::vector<Communicator::Parted> sharded;
  for (const std::int64_t slot : bucket.slots) {
    Member& member = members_.at(slot);
    const Array place = place_of(member);
    if (!member.is_reached_here) fill_into(0, place);
    member.reduced = place;
    if (!bucket.kind.is_sharded) continue;
    member.reduced = Array::empty_like(shard_spec_of(*member.leaf)->part_of(place));
    sharded.push_back(parted(member.reduced, place, reducer_.size()));
  }
  if (Observer* observer = Observer::current()) {
    std::vector<std::shared_ptr<Record>> leaves(bucket.slots.size());
    for (std::size_t i = 0; i < leaves.size(); ++i) leaves[i] = members_.at(bucket.slots[i]).leaf;
    observer->bucket_starts(reducer_, leaves, bucket.bytes());
  }
  const Array buffer = std::exchange(bucket.buffer, {});
  Call call = call_on(fmt::format("reduce {}gradients {} to {} ", sharded.empty() ? "" : "sharded ",
                                  bucket.slots.back(), bucket.slots.front()),
                      buffer, false, where_);
  Communicator& communicator = reducer_.communicator();
  if (bucket.kind.is_sharded) {
    bucket.arrival = communicator.start_reduce_scatter(std::move(call), std::move(sharded));
    in_flight_.push_back(&bucket);
  } else {
    bucket.arrival = communicator.start_all_reduce(std::move(call), buffer);
  }
}

/// The member's part of its bucket, laid out as the variable is.
Array Buckets::place_of(const Member& member) {
  Bucket& bucket = buckets_[member.bucket];
  if (!bucket.buffer.defined()) {
    if (bucket.kind.is_sharded) make_room_for(bucket);
    bucket.buffer = Array::empty({bucket.size}, bucket.kind.dtype, bucket.kind.device);
  }
  const Array& like = member.leaf->output;
  return bucket.buffer.slice(0, member.offset, member.offset + like.size())
      .view_as(like.shape(), like.memory_order());
}

/// Leaves in flight only the buckets within its barrier, and those within the one before.
void Buckets::make_room_for(const Bucket& bucket) {
  const auto past = [&](auto from, std::uint64_t barrier) {
    return std::find_if(from, in_flight_.rend(),
                        [&](const Bucket* other) { return other->kind.barrier != barrier; });
  };
  auto older = past(in_flight_.rbegin(), bucket.kind.barrier);
  if (older != in_flight_.rend()) older = past(older, (*older)->kind.barrier);
  for (auto count = in_flight_.rend() - older; count > 0 && !is_among_groups_; --count)
    wait_for_oldest();
  count_sync_bytes(bucket.bytes());
}

void Buckets::wait_for_oldest() {
  await(in_flight_.front()->arrival);
  count_sync_bytes(-in_flight_.front()->bytes());
  in_flight_.pop_front();
}

void Buckets::count_sync_bytes(std::int64_t change) {
  sync_bytes_ += change;
  Trace::count("sync buffers", sync_bytes_);
}

}  // namespace weft::dist
