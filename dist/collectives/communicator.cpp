// The order of a group's calls, their comparison and their failure. transfers.cpp moves the data.
#include "dist/collectives/communicator.h"

#include <sched.h>

#include <cstring>

#include "autograd/debug/profiler.h"
#include "autograd/engine/tape.h"
#include "dist/collectives/alone_scope.h"
#include "dist/rendezvous/rank_env.h"
#include "tensor/backend.h"
#include "tensor/compute.h"
#include "tensor/fail.h"

namespace weft::dist {
namespace {

/// What every collective begins with. A short payload follows it. Its size is bounded whatever the
/// call, which matters: Gloo aborts the process when a message is longer than its buffer.
struct Header {
  std::uint64_t fingerprint;  // of `Call::what`
  std::int64_t count;
  std::size_t payload_bytes;
};

void refuse_if_alone(const Call& call) {
  if (AloneScope::active_remedy == nullptr) return;
  fail("{} reaches other ranks, in the run that stands for one process; {}", call.name(),
       AloneScope::active_remedy);
}

}  // namespace

Call call_on(std::string_view kind, const Array& x, bool tracked, Source where, bool any_rows) {
  std::string shape = to_string(x.shape());
  if (any_rows) shape.replace(1, shape.find_first_of(",]") - 1, "rows");
  return {fmt::format("{}({} {}{}){}", kind, x.dtype(), shape, tracked ? ", needs a gradient" : "",
                      x.device().is_cpu() ? "" : " on a GPU"),
          to_string(where)};
}

Communicator::Communicator(std::unique_ptr<Transport> transport, std::chrono::milliseconds timeout)
    : transport_(std::move(transport)),
      rank_(transport_->rank),
      size_(static_cast<int>(job_ranks().size())),
      link_timeout_(timeout),
      timeout_(timeout),
      router_(*transport_),
      worker_([this] { work(); }) {}

Communicator::~Communicator() {
  // A rank that is failing must not wait for the others. Nor must one that drops a subgroup, since
  // they may keep it while they wait for this rank in another group.
  try {
    if (std::uncaught_exceptions() == 0)
      transport_->needs_final_barrier() ? leave("the end of its last use") : wait_for_queue();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "weft: %s\n", error.what());
  }
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  worker_.join();
}

// Order and failure.

void Communicator::run(const Call& call, const std::function<void()>& collective) {
  if (has_lost_peer_) throw PeerLost(failure_);
  if (!failure_.empty()) throw Error(failure_);
  const Span span(call.what, Work::phase, Track::communication);
  router_.deadline = Clock::now() + timeout_.load();
  try {
    collective();
  } catch (const PeerLost& lost) {
    failure_ = fmt::format("{}, on rank {}: {}", call.name(), job_ranks()[rank_], lost.what());
    has_lost_peer_ = true;
    if (link_) link_->abort(lost.what());
    throw PeerLost(failure_);
  } catch (const std::exception& error) {
    failure_ = error.what();
    throw;
  }
}

void Communicator::wait_for_queue() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return queue_.empty(); });
}

void Communicator::run_after_queue(const Call& call, const std::function<void()>& collective) {
  refuse_if_alone(call);
  ++calls_;
  const Span span("wait", Work::wait);
  wait_for_queue();
  run(call, collective);
}

std::shared_future<void> Communicator::start(Call call, std::vector<ShardedArray> arrays,
                                             const OverLink& on_link, OverHost on_host) {
  refuse_if_alone(call);
  const Array first = arrays.front().whole.meta();
  for (const ShardedArray& array : arrays) check_device(call.name(), first, array.whole);
  if (DeviceTransport* link = link_for(call, first)) {
    std::vector<std::unique_ptr<Transfer>> transfers;
    transfers.reserve(arrays.size());
    over_link(call, [&](const DeviceTransport::Counts&) {
      for (const ShardedArray& array : arrays)
        transfers.push_back(on_link(*link, {call.name(), /*overlaps=*/true}, array));
      return Array();
    });
    // The streams synchronise when the result is first asked for, or when the future is destroyed.
    return std::async(std::launch::deferred,
                      [transfers = std::move(transfers)]() mutable { transfers.clear(); });
  }
  ++calls_;
  std::packaged_task<void()> task([this, call = std::move(call), arrays = std::move(arrays),
                                   on_host = std::move(on_host)]() mutable {
    // The future keeps this function alive, but must not keep the memory.
    const std::vector<ShardedArray> held = std::move(arrays);
    run(call, [&] { on_host(call, held); });
  });
  std::shared_future<void> done = task.get_future();
  {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(task));
  }
  changed_.notify_all();
  return done;
}

void Communicator::work() {
  // This thread is woken by one that holds the transport's locks, and must not preempt that.
  const sched_param no_priority{};
  sched_setscheduler(0, SCHED_BATCH, &no_priority);
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    std::packaged_task<void()> task = std::move(queue_.front());
    lock.unlock();
    transport_->set_urgent(true);
    task();
    transport_->set_urgent(false);
    lock.lock();
    queue_.pop_front();
    changed_.notify_all();
  }
}

void Communicator::abandon(const std::string& message) {
  wait_for_queue();
  failure_ = message;
  throw Error(message);
}

void Communicator::leave(const std::string& where) {
  wait_for_queue();
  if (!failure_.empty()) return;
  const Call call{"leave the group", where};
  if (link_)
    run(call, [&] { link_->finish(); });  // so that no rank closes a link that another still needs
  try {
    run_after_queue(call, [&] { compare(call, {}); });
  } catch (const PeerLost&) {
    // A rank that is busy or gone has not disagreed. If it calls a collective, it gets the error.
  }
  failure_ = fmt::format("rank {} has left this group, at {}", job_ranks()[rank_], where);
  has_left_ = true;
  transport_->close();
  link_ = nullptr;
}

// The comparison.

Communicator::Replies Communicator::compare(const Call& call, std::span<const std::byte> payload) {
  const Header mine{fingerprint(call.what), call.count, payload.size()};
  const std::span inlined = payload.first(payload.size() <= inline_bytes() ? payload.size() : 0);
  std::vector<std::byte> message(sizeof mine + inlined.size());
  std::memcpy(message.data(), &mine, sizeof mine);
  std::ranges::copy(inlined, message.begin() + sizeof mine);
  const Transport::Outgoing messages =
      router_.all_gather_short(message, sizeof mine + inline_bytes());
  ++compared_;

  std::vector<Header> headers(size_);
  for (int rank = 0; rank < size_; ++rank) {
    std::memcpy(&headers[rank], messages[rank].data(), sizeof(Header));
    if (headers[rank].fingerprint != headers[0].fingerprint) report_disagreement(call, rank);
  }

  Replies replies{{}, std::vector<std::string>(size_)};
  Transport::Incoming remaining(size_);
  for (int rank = 0; rank < size_; ++rank) {
    replies.counts.push_back(headers[rank].count);
    replies.payloads[rank].resize(headers[rank].payload_bytes);
    const std::span bytes = std::as_writable_bytes(std::span(replies.payloads[rank]));
    std::ranges::copy(rank == rank_ ? payload : messages[rank].subspan(sizeof mine), bytes.begin());
    if (bytes.size() > inline_bytes()) remaining[rank] = bytes;
  }
  router_.all_gather(remaining);
  return replies;
}

/// Every rank has seen the same fingerprints, so all come here, and tell each other their calls.
void Communicator::report_disagreement(const Call& call, int other) {
  constexpr std::size_t longest_part = 255;
  const std::size_t skipped = call.where.size() - std::min(call.where.size(), longest_part);
  // The end of a path says the most.
  const std::string own =
      Call{call.what.substr(0, longest_part), call.where.substr(skipped)}.name();
  const Transport::Outgoing names =
      router_.all_gather_short(std::as_bytes(std::span(own)), 3 * longest_part);
  const auto name_on = [&](int rank) {
    return std::string_view(reinterpret_cast<const char*>(names[rank].data()), names[rank].size());
  };
  fail(
      "ranks disagree on collective {}: rank {} calls {}, but rank {} calls {}; every rank must "
      "make the same calls, which include ops on global tensors, reading those, and batch norm in "
      "training",
      compared_, job_ranks()[0], name_on(0), job_ranks()[other], name_on(other));
}

// The link.

/// Null if `x` must travel through the host. The link is made at the first collective on GPUs.
DeviceTransport* Communicator::link_for(const Call& call, const Array& x) {
  if (x.device().is_cpu()) return nullptr;
  if (!linked_) {
    refuse_if_alone(call);
    const auto all_gather = [&](const std::string& text) {
      return compare(call, std::as_bytes(std::span(text))).payloads;
    };
    wait_for_queue();
    run(call, [&] {
      auto connection = backend(x.device()).connect({rank_, size_, link_timeout_, all_gather});
      if (!connection.transport && rank_ == 0) {
        fmt::print(stderr, "weft: {}, so collectives go through the host, which is slow\n",
                   connection.reason);
      }
      link_ = std::move(connection.transport);
    });
    linked_ = x.device();
  }
  if (link_ && x.device() != *linked_) {
    fail("{}: a rank has one GPU in a group, and that of rank {} is {}, got {}", call.name(), rank_,
         *linked_, x.device());
  }
  return link_.get();
}

/// The hosts wait for each other to compare the call, but not for their GPUs.
Communicator::Result Communicator::over_link(
    const Call& call, const std::function<Array(const DeviceTransport::Counts&)>& collective) {
  Result result;
  run_after_queue(call, [&] {
    result.counts = compare(call, {}).counts;
    result.value = collective(result.counts);
  });
  return result;
}

}  // namespace weft::dist
