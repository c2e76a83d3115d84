// FSDP's all-gather; unshard.h explains it.
#include "autograd/distributed/unshard.h"

#include <atomic>

#include "autograd/engine/recomputation.h"
#include "autograd/engine/variable.h"
#include "tensor/fail.h"
#include "tensor/on_exit.h"

namespace weft {
namespace {

std::atomic<std::uint64_t> scopes_made = 0;

const Variable& state_of(const Tensor& variable) {
  return *TensorImpl::of(variable).record->variable;
}

/// The ranks compare this, so one that has written a variable alone is found.
std::string name_of(const std::vector<Tensor>& variables) {
  std::uint64_t writes = 0;
  for (const Tensor& variable : variables) writes += state_of(variable).writes;
  return fmt::format("gather sharded variables {} to {} after {} writes",
                     state_of(variables.front()).placement.slot,
                     state_of(variables.back()).placement.slot, writes);
}

}  // namespace

AllGatherHandle::AllGatherHandle(const std::vector<Tensor>& variables)
    : group_(state_of(variables.front()).shard_spec.group), name_(name_of(variables)) {
  gathers_.reserve(variables.size());
  for (const Tensor& variable : variables)
    gathers_.push_back({array_of(stored_part(variable)), TensorImpl::of(variable).value.meta()});
}

bool AllGatherHandle::is_current(const std::vector<Tensor>& variables) const {
  return name_ == name_of(variables);
}

void AllGatherHandle::start(const std::string& where) {
  if (arrival_.valid()) return;
  for (ProcessGroup::ShardAndWhole& gather : gathers_)
    gather.whole = Array::empty_like(gather.whole);
  arrival_ = group_->start_all_gather(name_, where, gathers_);
}

std::vector<Array> AllGatherHandle::wait(const std::string& where) {
  start(where);
  await(std::exchange(arrival_, {}));
  std::vector<Array> wholes;
  wholes.reserve(gathers_.size());
  for (ProcessGroup::ShardAndWhole& gather : gathers_)
    wholes.push_back(std::exchange(gather.whole, gather.whole.meta()));
  return wholes;
}

const Array& gather_for_op(const Tensor& sharded) {
  const std::function<Array()>& fetch = state_of(sharded).fetch;
  Array whole =
      fetch ? fetch() : AllGatherHandle({sharded}).wait("an op outside its module's call").front();
  TensorImpl::of(sharded).value = std::move(whole);
  return TensorImpl::of(sharded).value;  // by which a recomputation sees it
}

void UnshardScope::during(FsdpUnit& unit, Source where, const std::function<void()>& call) {
  // A recomputation gets the values from its first run's calls.
  if (unit.is_gathered || Recomputation::is_running_again()) return call();

  const auto gather_of = [](FsdpUnit& wanted) -> AllGatherHandle& {
    if (!wanted.prefetch || !wanted.prefetch->is_current(wanted.variables))
      wanted.prefetch.emplace(wanted.variables);
    return *wanted.prefetch;
  };
  const std::string line = to_string(where);
  AllGatherHandle gather = std::move(gather_of(unit));
  unit.prefetch.reset();
  gather.start(line);
  const auto unshard = std::make_shared<UnshardScope>();
  unshard->group_ = state_of(unit.variables.front()).shard_spec.group;
  if (const auto next = unit.next.lock(); next && !next->is_gathered && unshard->group_->overlaps())
    gather_of(*next).start(line);

  for (Array& whole : gather.wait(line)) {
    TensorImpl::of(unit.variables[unshard->wholes_.size()]).value = whole;
    unshard->wholes_.push_back(std::make_shared<Array>(std::move(whole)));
  }
  unshard->number_ = scopes_made++;
  UnshardScope*& innermost = context().active.unshard;
  if (innermost != nullptr) unshard->outer_ = innermost->shared_from_this();
  const Scoped entered(innermost, unshard.get());
  unit.is_gathered = true;
  Recomputation::note_unshard(unshard);
  const OnExit reshard([&] {
    unit.is_gathered = false;
    for (std::size_t i = 0; i < unit.variables.size(); ++i) {
      Array& value = TensorImpl::of(unit.variables[i]).value;
      value = value.meta();
      *unshard->wholes_[i] = {};
    }
    unshard->again_ = std::move(gather);
    unshard->collective_ = {unshard->group_->calls(), "a sharded module", where};
  });
  unit.rest ? during(*unit.rest, where, call) : call();
}

SavedShardRef UnshardScope::replace_by_ref(Array& value) {
  for (const UnshardScope* unshard = context().active.unshard; unshard != nullptr;
       unshard = unshard->outer_.get()) {
    for (const std::shared_ptr<Array>& whole : unshard->wholes_) {
      if (!value.shares_memory_with(*whole)) continue;
      const std::ptrdiff_t offset = value.data() - whole->data();
      value = value.meta();
      return {whole, offset};
    }
  }
  return {};
}

void UnshardScope::find_due(const Record& record, std::vector<std::shared_ptr<UnshardScope>>& due) {
  const auto known = std::ssize(due);
  const auto add = [&](const std::shared_ptr<UnshardScope>& unshard) {
    if (unshard->again_ && std::find(due.rbegin(), due.rend(), unshard) == due.rend())
      due.push_back(unshard);
  };
  for (const auto* unshard = &record.unshard; *unshard; unshard = &(*unshard)->outer_)
    add(*unshard);
  if (record.recomputation) std::ranges::for_each(record.recomputation->unshards(), add);
  std::sort(due.begin() + known, due.end(),
            [](const auto& a, const auto& b) { return a->number_ < b->number_; });
}

void UnshardScope::regather(UnshardScope* following) {
  const auto line = [](const UnshardScope& unshard) {
    return "backward through " + to_string(unshard.collective_.where);
  };
  again_->start(line(*this));
  if (following != nullptr && group_->overlaps()) following->again_->start(line(*following));
  for (std::size_t i = 0; Array & whole : again_->wait(line(*this)))
    *wholes_[i++] = std::move(whole);
  again_.reset();
  wholes_.clear();  // so that each is freed with the last reference to it
}

}  // namespace weft
