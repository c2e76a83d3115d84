#include "autograd/distributed/unshard.h"

#include <weft/autograd/ops.h>

#include <atomic>

#include "autograd/engine/recomputation.h"
#include "autograd/engine/variable.h"
#include "tensor/fail.h"
#include "tensor/on_exit.h"

namespace weft {
namespace {

std::atomic<std::uint64_t> loans_made = 0;
thread_local std::shared_ptr<UnshardScope> open_loan;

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
  for (ProcessGroup::ShardAndWhole& joining : gathers_)
    joining.whole = Array::empty_like(joining.whole);
  arrival_ = group_->start_all_gather(name_, where, gathers_);
}

std::vector<Array> AllGatherHandle::wait(const std::string& where) {
  start(where);
  await(std::exchange(arrival_, {}));
  std::vector<Array> wholes;
  wholes.reserve(gathers_.size());
  for (ProcessGroup::ShardAndWhole& joining : gathers_)
    wholes.push_back(std::exchange(joining.whole, joining.whole.meta()));
  return wholes;
}

const Array& gather_for_op(const Tensor& sharded) {
  Array whole = AllGatherHandle({sharded}).wait("an op outside its module's call").front();
  TensorImpl::of(sharded).value = std::move(whole);
  return TensorImpl::of(sharded).value;  // by which a recomputation sees it
}

Tensor UnshardScope::during(FsdpUnit& unit, Source where, const std::function<Tensor()>& call) {
  // With a record of its own, the loan is on the tape of every rank that uses the result.
  const auto recorded_call = [&] {
    const Tensor output = call();
    return output.defined() ? reshape({output, where}, output.shape()) : output;
  };
  // A second run gets the values from the first one's loans.
  if (unit.is_lent || Recomputation::is_running_again()) return recorded_call();

  const auto fetch_for = [](FsdpUnit& wanted) -> AllGatherHandle& {
    if (!wanted.ahead || !wanted.ahead->is_current(wanted.variables))
      wanted.ahead.emplace(wanted.variables);
    return *wanted.ahead;
  };
  const std::string line = to_string(where);
  AllGatherHandle fetch = std::move(fetch_for(unit));
  unit.ahead.reset();
  fetch.start(line);
  const auto loan = std::make_shared<UnshardScope>();
  loan->group_ = state_of(unit.variables.front()).shard_spec.group;
  if (const auto next = unit.next.lock(); next && !next->is_lent && loan->group_->overlaps())
    fetch_for(*next).start(line);

  for (Array& whole : fetch.wait(line)) {
    TensorImpl::of(unit.variables[loan->wholes_.size()]).value = whole;
    loan->wholes_.push_back(std::make_shared<Array>(std::move(whole)));
  }
  loan->number_ = loans_made++;
  loan->outer_ = std::exchange(open_loan, loan);
  unit.is_lent = true;
  Recomputation::note_loan(loan);
  const OnExit take_back([&] {
    unit.is_lent = false;
    open_loan = loan->outer_;
    for (std::size_t i = 0; i < unit.variables.size(); ++i) {
      Array& value = TensorImpl::of(unit.variables[i]).value;
      value = value.meta();
      *loan->wholes_[i] = {};
    }
    loan->again_ = std::move(fetch);
    loan->collective_ = {loan->group_->calls(), "a sharded module", where};
  });
  return recorded_call();
}

const std::shared_ptr<UnshardScope>& UnshardScope::innermost() { return open_loan; }

SavedShardRef UnshardScope::claim(Array& value) {
  for (const UnshardScope* loan = open_loan.get(); loan != nullptr; loan = loan->outer_.get()) {
    for (const std::shared_ptr<Array>& whole : loan->wholes_) {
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
  const auto add = [&](const std::shared_ptr<UnshardScope>& loan) {
    if (loan->again_ && std::find(due.rbegin(), due.rend(), loan) == due.rend())
      due.push_back(loan);
  };
  for (const auto* loan = &record.loan; *loan; loan = &(*loan)->outer_) add(*loan);
  if (record.recomputation) std::ranges::for_each(record.recomputation->loans(), add);
  std::sort(due.begin() + known, due.end(),
            [](const auto& a, const auto& b) { return a->number_ < b->number_; });
}

void UnshardScope::redeem(UnshardScope* following) {
  const auto line = [](const UnshardScope& loan) {
    return "backward through " + to_string(loan.collective_.where);
  };
  again_->start(line(*this));
  if (following != nullptr && group_->overlaps()) following->again_->start(line(*following));
  for (std::size_t i = 0; Array & whole : again_->wait(line(*this)))
    *wholes_[i++] = std::move(whole);
  again_.reset();
  wholes_.clear();  // so that each is freed with the last claim on it
}

}  // namespace weft
