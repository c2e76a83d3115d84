#include "dist/grad_sync/group_impl.h"

#include <numeric>

#include "autograd/engine/variable.h"
#include "dist/grad_sync/buckets.h"
#include "tensor/fail.h"

namespace weft::dist {

Group GroupImpl::group(const std::shared_ptr<ProcessGroup>& peers) {
  Group group;
  group.state_ = std::dynamic_pointer_cast<GroupImpl>(peers);
  if (group.state_) group.local_rank_ = group.state_->local_rank_;
  return group;
}

Group GroupImpl::alone(int local_rank) {
  Group group;
  group.local_rank_ = local_rank;
  return group;
}

void GroupImpl::add(const std::shared_ptr<Record>& leaf) {
  leaf->variable->placement = {shared_from_this(), std::ssize(slots_)};
  slots_.push_back(leaf);
}

std::unique_ptr<GradReducer> GroupImpl::open(const BackwardPlan& plan) {
  const Agreement agreement = agree(communicator_, plan);
  auto buckets = std::make_unique<Buckets>(*this, plan, agreement.share);
  buckets->is_mixed = agreement.is_mixed;

  for (const auto& [slot, gradient] : agreement.gradients) {
    const std::shared_ptr<Record> leaf = slots_.at(slot).lock();
    if (!leaf) {
      fail(
          "backward at {}: another rank has a gradient for replicated variable {}, which rank {} "
          "has destroyed",
          to_string(plan.where), slot, communicator_.rank());
    }
    if (leaf->output.dtype() == DType::bf16 && leaf->variable->trainable)
      fail(
          "backward at {}: the replicated variable of shape {} is bf16, too coarse for a sum over "
          "ranks; keep it in f32, and compute under MixedPrecision",
          to_string(plan.where), leaf->output.shape());
    buckets->add(leaf, slot, gradient);
  }
  buckets->start_ready();
  return buckets;
}

std::pair<std::int64_t, std::int64_t> GroupImpl::own_share(std::int64_t count) const {
  const std::vector<std::int64_t> shares = even_shares(count, size());
  const std::int64_t begin = std::reduce(shares.begin(), shares.begin() + communicator_.rank());
  return {begin, begin + shares[communicator_.rank()]};
}

std::shared_future<void> GroupImpl::start_all_gather(const std::string& what,
                                                     const std::string& where,
                                                     std::vector<ShardAndWhole> joinings) {
  Call call{what, where};
  std::vector<Communicator::Parted> all;
  all.reserve(joinings.size());
  for (const auto& [part, whole] : joinings) {
    call.what += call_on(" ", whole, false, {}).what;
    all.push_back(parted(part, whole, size()));
  }
  return communicator_.start_all_gather(std::move(call), std::move(all));
}

Array GroupImpl::sum(const char* what, Source where, const Array& x) {
  return communicator_.all_reduce(call_on(what, x, false, where), x).value;
}

Tensor as_collective(Tensor result, const Group& group) {
  const std::shared_ptr<GroupImpl>& reducer = GroupImpl::of(group);
  if (reducer && result.is_tracked()) {
    Record& entry = *TensorImpl::of(result).record;
    entry.group = reducer;
    entry.ticket = reducer->calls();
  }
  return result;
}

std::vector<std::int64_t> even_shares(std::int64_t count, int ranks) {
  std::vector<std::int64_t> shares(ranks, count / ranks);
  std::fill_n(shares.begin(), count % ranks, count / ranks + 1);
  return shares;
}

Communicator::Parted parted(const Array& part, const Array& whole, int ranks) {
  const auto flat = [](const Array& x) { return x.permute(x.memory_order()).reshape({x.size()}); };
  return {flat(part), flat(whole), elements_in(even_shares(whole.shape()[0], ranks), whole)};
}

}  // namespace weft::dist
