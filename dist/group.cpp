#include <weft/dist/group.h>

#include <atomic>
#include <cstring>

#include "dist/grad_sync/group_impl.h"
#include "dist/rendezvous/rendezvous.h"
#include "tensor/fail.h"
#include "tensor/runtime/cores.h"
#include "tensor/runtime/devices.h"

namespace weft::dist {
namespace {

/// A new group takes the highest of these among its ranks. So no two groups of a process have one
/// number, and all ranks see any two groups in the same order.
std::atomic<std::uint32_t> next_channel = 1;

}  // namespace

int Group::rank() const { return state_ ? state_->communicator().rank() : 0; }

int Group::size() const { return state_ ? state_->size() : 1; }

Device Group::device() const { return device_for(local_rank_); }

Share Group::share(std::int64_t count) const {
  if (count < 0) fail("share: the count must not be negative, got {}", count);
  if (!state_) return {0, count};
  const auto [begin, end] = state_->own_share(count);
  return {begin, end};
}

Group Group::split(std::int64_t colour, Source where) const {
  if (!state_) return *this;
  using Wish = std::array<std::int64_t, 2>;
  const Wish own{colour, next_channel};
  Communicator& communicator = state_->communicator();
  std::vector<int> members;
  std::int64_t channel = 0;
  for (int rank = 0; const auto& bytes : communicator.all_gather_bytes(
                         {"split", to_string(where)}, std::as_bytes(std::span(own)))) {
    Wish theirs{};
    std::memcpy(theirs.data(), bytes.data(), sizeof theirs);
    if (theirs[0] == colour) members.push_back(rank);
    channel = std::max(channel, theirs[1]);
    ++rank;
  }
  next_channel = channel + 1;
  Group part = GroupImpl::alone(local_rank_);
  if (members.size() > 1) {
    part.state_ = std::make_shared<GroupImpl>(communicator.mesh().among(members, channel),
                                              state_->options(), local_rank_);
  }
  return part;
}

void Group::leave(Source where) const {
  if (state_) state_->communicator().leave(to_string(where));
}

Group init(InitOptions options) {
  using std::chrono::milliseconds;
  const milliseconds timeout = options.timeout.value_or(usual_timeout());
  if (timeout <= milliseconds(0) || timeout > std::chrono::duration<double>(longest_timeout)) {
    fail("dist::init: the timeout must be from 1 ms to {} s, got {} ms", longest_timeout,
         timeout.count());
  }

  if (options.bucket_bytes < 1)
    fail("dist::init: bucket_bytes must be positive, got {}", options.bucket_bytes);

  const RankEnv job = RankEnv::from_environment();
  if (job.size == 1) return GroupImpl::alone(job.local_rank);
  if (job.is_on_one_machine) setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
  static std::atomic<std::uint64_t> meetings = 0;
  std::shared_ptr<GroupImpl> reducer;
  try {
    const std::unique_ptr<Rendezvous> meeting = meet(job, meetings++, timeout);
    std::uint32_t channel = 0;
    for (const std::string& wish : meeting->share(std::to_string(next_channel)))
      channel = std::max<std::uint32_t>(channel, std::stoul(wish));
    next_channel = channel + 1;
    const auto alike = [&](const std::string& identity) {
      return static_cast<int>(std::ranges::count(meeting->share(identity), identity));
    };
    share_cores({alike(identity_of_cores()), alike(identity_of_cgroup())});
    reducer = std::make_shared<GroupImpl>(GlooTransport(job, *meeting, channel, timeout), options,
                                          job.local_rank);
  } catch (const std::exception& error) {
    fail("dist::init: rank {} of {} cannot join the others: {}{}", job.rank, job.size, error.what(),
         job.variables.empty() ? "" : " (the job was read from " + job.variables + ")");
  }
  reducer->communicator().all_gather_bytes(
      {fmt::format("init({{.bucket_bytes = {}, .overlap = {}}})", options.bucket_bytes,
                   options.overlap),
       "its start"},
      {});
  return GroupImpl::group(reducer);
}

}  // namespace weft::dist
