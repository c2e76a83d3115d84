#include "dist/transport/peer_monitor.h"

#include <random>

namespace weft::dist {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

/// Where a rank listens, and the secret that a client must know.
struct Invitation {
  std::uint64_t secret;
  std::int64_t port;
};

struct MonitorHello {
  std::uint64_t secret;
  std::int64_t rank;
};

// A frame's first byte is its kind.
constexpr char question = '?';  // then a group's id
constexpr char answer = '=';    // then an `Answer`
constexpr char report = '!';    // then an error message

struct Answer {
  std::uint64_t group_id;
  std::uint64_t progress;
};

constexpr std::uint64_t longest_frame = 1 << 16;

}  // namespace

PeerMonitor::PeerMonitor(const RankEnv& job, Rendezvous& rendezvous, const std::string& host,
                         milliseconds timeout)
    : rank_(job.rank), timeout_(timeout), connections_(job.size), peers_(job.size) {
  connect(job, rendezvous, host);
  thread_ = std::thread([this] { serve(); });
}

PeerMonitor::~PeerMonitor() {
  loop_.post([this] { is_stopping_ = true; });
  thread_.join();
}

/// Connects to the ranks before this one, and accepts those after it.
void PeerMonitor::connect(const RankEnv& job, Rendezvous& rendezvous, const std::string& host) {
  const auto endpoint_of = [&](const std::string& at, const Invitation& invitation) {
    if (job.address) return Endpoint{Address{at, static_cast<int>(invitation.port)}};
    return Endpoint{{}, fmt::format("weft-monitor-{:x}", fingerprint(packed(invitation.secret)))};
  };
  std::random_device random;
  Invitation own{std::uniform_int_distribution<std::uint64_t>()(random), 0};
  Listener listener(loop_, endpoint_of(host, own));
  if (job.address) own.port = listener.port();
  const std::vector<std::string> invitations = rendezvous.all_gather(packed(own) + host);
  for (int peer = 0; peer < rank_; ++peer) {
    const std::string& text = invitations[peer];
    const auto theirs = unpacked<Invitation>(text.substr(0, sizeof own));
    connections_[peer] = Connection(loop_, endpoint_of(text.substr(sizeof own), theirs));
    connections_[peer].trust(longest_frame);
    connections_[peer].send(packed(MonitorHello{theirs.secret, rank_}));
  }

  const auto admit = [&](Connection& client, const std::string& frame) {
    const auto [secret, peer] = unpacked<MonitorHello>(frame);
    if (secret != own.secret || peer <= rank_ || peer >= job.size) return client.close();
    client.trust(longest_frame);
    connections_[peer] = std::move(client);
  };
  int missing = 0;
  const bool has_all = loop_.poll_until(Clock::now() + timeout_, [&] {
    listener.accept(admit);
    while (missing < job.size && (missing == rank_ || connections_[missing].has_connected()))
      ++missing;
    return missing == job.size;
  });
  if (!has_all) fail("rank {} did not connect within {} s", missing, seconds_in(timeout_));
}

void PeerMonitor::serve() {
  for (; !is_stopping_; loop_.poll(1h)) {
    const std::lock_guard lock(mutex_);
    is_report_sent_ = has_reported_;
    for (int peer = 0; peer < std::ssize(peers_); ++peer) {
      if (peer == rank_) continue;
      Connection& connection = connections_[peer];
      while (const std::optional<std::string> frame = connection.receive()) handle(peer, *frame);
      peers_[peer].is_closed = !connection.is_open();
      is_report_sent_ &= connection.is_flushed() || !connection.is_open();
    }
    changed_.notify_all();
  }
}

void PeerMonitor::handle(int rank, const std::string& frame) {
  if (frame.starts_with(question)) {
    const auto group_id = unpacked<std::uint32_t>(frame.substr(1));
    connections_[rank].send(answer + packed(Answer{group_id, progress_in(group_id)}));
  } else if (frame.starts_with(answer)) {
    const auto [group_id, progress] = unpacked<Answer>(frame.substr(1));
    peers_[rank].progress[group_id] = progress;
  } else if (frame.starts_with(report)) {
    peers_[rank].failure = frame.substr(1);
  }
}

std::shared_ptr<PeerMonitor::Progress> PeerMonitor::track(std::uint32_t group_id) {
  auto progress = std::make_shared<Progress>(0);
  const std::lock_guard lock(mutex_);
  std::erase_if(groups_, [](const auto& entry) { return entry.second.expired(); });
  groups_[group_id] = progress;
  return progress;
}

/// It is 0 for a group that this rank has yet to make, or has dropped.
std::uint64_t PeerMonitor::progress_in(std::uint32_t group_id) const {
  const auto found = groups_.find(group_id);
  const auto progress = found == groups_.end() ? nullptr : found->second.lock();
  return progress ? progress->load() : 0;
}

bool PeerMonitor::is_lost(int rank) const {
  const std::lock_guard lock(mutex_);
  return peers_[rank].is_closed || !peers_[rank].failure.empty() || !peers_[rank_].failure.empty();
}

void PeerMonitor::throw_if_failed() const {
  const std::lock_guard lock(mutex_);
  if (!peers_[rank_].failure.empty()) throw PeerLost(peers_[rank_].failure);
}

/// This rank's own failure, or else one that these ranks have reported. It is empty if none has.
std::string PeerMonitor::reported_by(const std::vector<int>& ranks) const {
  const auto has_failed = [&](int rank) { return !peers_[rank].failure.empty(); };
  const auto failed = std::ranges::find_if(ranks, has_failed);
  return peers_[has_failed(rank_) || failed == ranks.end() ? rank_ : *failed].failure;
}

std::string PeerMonitor::diagnose(Stall stall, std::uint32_t group_id,
                                  const std::vector<int>& ranks) {
  if (stall.is_late) {
    loop_.post([this, group_id, ranks] {
      for (const int rank : ranks) connections_[rank].send(question + packed(group_id));
    });
  }
  const auto has_answered = [&](int rank) {
    return rank == rank_ || peers_[rank].is_closed || peers_[rank].progress.contains(group_id);
  };
  // Gloo closes a rank's connections at its timeout, before that rank has asked for the cause.
  const milliseconds answer_time = std::clamp<milliseconds>(timeout_ / 4, 200ms, 2s);
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, stall.is_late ? answer_time : answer_time + 2s, [&] {
    return !reported_by(ranks).empty() || peers_[stall.rank].is_closed ||
           (stall.is_late && std::ranges::all_of(ranks, has_answered));
  });
  std::string cause = reported_by(ranks);
  if (cause.empty()) {
    cause = stall.is_late && !peers_[stall.rank].is_closed
                ? name_late_ranks(stall.rank, group_id, ranks)
                : fmt::format("rank {} is gone: its connection closed", stall.rank);
  }

  peers_[rank_].failure = cause;
  changed_.notify_all();
  loop_.post([this, cause] {
    if (std::exchange(has_reported_, true)) return;
    for (Connection& connection : connections_) connection.send(report + cause);
  });
  // The process may end at once, and would then be taken for the cause.
  changed_.wait_for(lock, answer_time, [&] { return is_report_sent_; });
  return cause;
}

/// Those that are silent, or that are in no exchange and have not begun this one. If all are only
/// slow, it is the awaited one.
std::string PeerMonitor::name_late_ranks(int awaited, std::uint32_t group_id,
                                         const std::vector<int>& ranks) {
  std::vector<int> late;
  for (const int rank : ranks) {
    const std::uint64_t progress = peers_[rank].progress[group_id];
    if (rank != rank_ && progress % 2 == 0 && progress < progress_in(group_id))
      late.insert(rank == awaited ? late.begin() : late.end(), rank);
  }
  if (late.empty()) late.push_back(awaited);
  std::string message =
      fmt::format("rank {} did not answer within {} s", late.front(), seconds_in(timeout_));
  for (const int other : std::span(late).subspan(1))
    message += fmt::format("; no answer from rank {} either", other);
  return message + "; if it is only slow, raise WEFT_TIMEOUT";
}

}  // namespace weft::dist
