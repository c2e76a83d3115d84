#include <weft/dist/group.h>

#include <atomic>

#include "autograd/distributed/invariants.h"
#include "autograd/engine/variable.h"
#include "dist/group_impl.h"
#include "dist/transport/job_transport.h"
#include "tensor/backend.h"
#include "tensor/fail.h"
#include "tensor/runtime/cores.h"

namespace weft::dist {
namespace {

/// A new group takes the highest of these among its ranks. So no two groups of a process have the
/// same id, and all ranks see any two groups in the same order.
std::atomic<std::uint32_t> next_group_id = 1;

}  // namespace

int Group::rank() const { return state_ ? state_->communicator().rank() : 0; }

int Group::size() const { return state_ ? state_->size() : 1; }

Device Group::device() const { return device_for(local_rank_); }

Share Group::share(std::int64_t count) const { return even_share(count, size(), rank()); }

Group Group::split(std::int64_t colour, Source where) const {
  if (!state_) return *this;
  using Request = std::array<std::int64_t, 2>;
  Communicator& communicator = state_->communicator();
  const std::vector<std::string> requests = communicator.all_gather_bytes(
      {"split", to_string(where)}, packed(Request{colour, next_group_id}));
  std::vector<int> members;
  std::int64_t id = 0;
  for (int rank = 0; rank < size(); ++rank) {
    const auto [their_colour, their_id] = unpacked<Request>(requests[rank]);
    if (their_colour == colour) members.push_back(rank);
    id = std::max(id, their_id);
  }
  next_group_id = id + 1;
  if (members.size() == 1) return GroupImpl::group(nullptr, local_rank_);
  const auto child =
      std::make_shared<GroupImpl>(split_job_transport(communicator.transport(), members, id),
                                  state_->options(), id, local_rank_);
  child->parent_ = state_;
  return GroupImpl::group(child);
}

void Group::leave(Source where) const {
  if (state_) state_->communicator().leave(to_string(where));
}

Group init(InitOptions options) {
  using std::chrono::milliseconds;
  const milliseconds timeout = options.timeout.value_or(default_timeout());
  if (timeout <= milliseconds(0) || timeout > std::chrono::duration<double>(longest_timeout)) {
    fail("dist::init: the timeout must be from 1 ms to {} s, got {} ms", longest_timeout,
         timeout.count());
  }
  options.timeout = timeout;
  if (options.bucket_bytes < 1)
    fail("dist::init: bucket_bytes must be positive, got {}", options.bucket_bytes);

  const RankEnv job = RankEnv::from_environment();
  if (job.size == 1) return GroupImpl::group(nullptr, job.local_rank);
  if (job.is_on_one_machine) setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
  static std::atomic<std::uint64_t> rendezvous_count = 0;
  std::shared_ptr<GroupImpl> impl;
  try {
    const std::unique_ptr<Rendezvous> rendezvous =
        start_rendezvous(job, rendezvous_count++, timeout);
    std::uint32_t id = 0;
    for (const std::string& theirs : rendezvous->all_gather(std::to_string(next_group_id)))
      id = std::max<std::uint32_t>(id, std::stoul(theirs));
    next_group_id = id + 1;
    const auto ranks_with = [&](const std::string& identity) {
      return static_cast<int>(std::ranges::count(rendezvous->all_gather(identity), identity));
    };
    share_cores({ranks_with(identity_of_cores()), ranks_with(identity_of_cgroup())});
    impl = std::make_shared<GroupImpl>(connect_job(job, *rendezvous, id, timeout), options, id,
                                       job.local_rank);
  } catch (const std::exception& error) {
    fail("dist::init: rank {} of {} cannot join the others: {}{}", job.rank, job.size, error.what(),
         job.variables.empty() ? "" : " (the job was read from " + job.variables + ")");
  }
  const std::string call = fmt::format("init({{.bucket_bytes = {}, .overlap = {}}})",
                                       options.bucket_bytes, options.overlap);
  impl->communicator().all_gather_bytes({call, "its start"}, {});
  return GroupImpl::group(impl);
}

bool contains(const Group& whole, const Group& part) {
  if (part.size() == 1 || whole.size() == 1) return part.size() == 1;
  return std::ranges::includes(GroupImpl::of(whole)->communicator().job_ranks(),
                               GroupImpl::of(part)->communicator().job_ranks());
}

std::optional<Group> joint_group(const Group& a, const Group& b) {
  if (contains(b, a)) return b;
  if (contains(a, b)) return a;
  const auto is_in_b = [&](int rank) {
    return std::ranges::count(GroupImpl::of(b)->communicator().job_ranks(), rank) > 0;
  };
  if (std::ranges::count_if(GroupImpl::of(a)->communicator().job_ranks(), is_in_b) > 1) return {};
  for (auto above = GroupImpl::of(a)->parent(); above; above = above->parent()) {
    const Group parent = GroupImpl::group(above);
    if (parent.size() == a.size() * b.size() && contains(parent, b)) return parent;
  }
  return {};
}

Array broadcast_array(Communicator& communicator, const Call& call, const Array& x) {
  // A broadcast is a gather in which only rank 0 has a row.
  const Array rows = communicator.rank() == 0 ? x.reshape({1, x.size()})
                                              : Array::empty({0, x.size()}, x.dtype(), x.device());
  return communicator.all_gather(call, rows).value.reshape(x.shape());
}

Share even_share(std::int64_t count, int ranks, int rank) {
  if (count < 0) fail("share: the count must not be negative, got {}", count);
  const auto begin_of = [&](std::int64_t r) {
    return count / ranks * r + std::min(r, count % ranks);
  };
  return {begin_of(rank), begin_of(rank + 1)};
}

std::vector<std::int64_t> even_shares(std::int64_t count, int ranks) {
  std::vector<std::int64_t> shares(ranks, count / ranks);
  std::fill_n(shares.begin(), count % ranks, count / ranks + 1);
  return shares;
}

Communicator::ShardedArray sharded_array(const Array& part, const Array& whole, int ranks) {
  const auto flat = [](const Array& x) { return x.permute(x.memory_order()).reshape({x.size()}); };
  return {flat(part), flat(whole), elements_in(even_shares(whole.shape()[0], ranks), whole)};
}

}  // namespace weft::dist

namespace weft::detail {

dist::Group GroupImpl::group(const std::shared_ptr<ProcessGroup>& state, int local_rank) {
  dist::Group group;
  group.state_ = std::dynamic_pointer_cast<GroupImpl>(state);
  group.local_rank_ = group.state_ ? group.state_->local_rank_ : local_rank;
  return group;
}

Placement GroupImpl::add(const std::shared_ptr<Record>& leaf) {
  slots_.push_back(leaf);
  restart_checks();
  return {shared_from_this(), std::ssize(slots_) - 1};
}

dist::Group GroupImpl::counterparts(const std::shared_ptr<GroupImpl>& subgroup, Source where) {
  if (const auto known = counterparts_.find(subgroup); known != counterparts_.end())
    return known->second;
  std::erase_if(counterparts_, [](const auto& entry) { return entry.first.expired(); });
  communicator_.all_gather_bytes(
      {fmt::format("place what is split over {} ranks", subgroup->size()), to_string(where)}, {});
  const dist::Group made = group(shared_from_this()).split(subgroup->communicator_.rank(), where);
  return counterparts_[subgroup] = made;
}

std::vector<std::pair<std::int64_t, std::shared_ptr<Record>>> GroupImpl::variables() const {
  std::vector<std::pair<std::int64_t, std::shared_ptr<Record>>> living;
  for (std::int64_t slot = 0; slot < std::ssize(slots_); ++slot) {
    if (std::shared_ptr<Record> leaf = slots_[slot].lock())
      living.emplace_back(slot, std::move(leaf));
  }
  return living;
}

std::pair<std::int64_t, std::int64_t> GroupImpl::own_share(std::int64_t count) const {
  const auto [begin, end] = dist::even_share(count, size(), communicator_.rank());
  return {begin, end};
}

std::shared_future<void> GroupImpl::start_all_gather(const std::string& what,
                                                     const std::string& where,
                                                     std::vector<ShardAndWhole> gathers) {
  dist::Call call{what, where};
  std::vector<dist::Communicator::ShardedArray> all;
  all.reserve(gathers.size());
  for (const auto& [part, whole] : gathers) {
    call.what += dist::call_on(" ", whole, false, {}).what;
    all.push_back(dist::sharded_array(part, whole, size()));
  }
  return communicator_.start_all_gather(std::move(call), std::move(all));
}

Array GroupImpl::sum(const char* what, Source where, const Array& x) {
  return communicator_.all_reduce(dist::call_on(what, x, false, where), x).value;
}

std::vector<std::string> GroupImpl::all_gather_bytes(const char* what, Source where,
                                                     std::string_view bytes) {
  return communicator_.all_gather_bytes({what, to_string(where)}, bytes);
}

}  // namespace weft::detail
