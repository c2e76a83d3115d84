// Finds the rank that has caused a failure. The one that an exchange waited for may only have been
// waiting too, and shared memory does not show that a rank has died.
//
// So every two ranks have a connection that is idle until something goes wrong, and a thread that
// answers on it. A dead rank's connections close. After a timeout, a rank asks the others how far
// they are: a stopped one does not answer, and a busy one is behind. A rank that has found the
// cause reports it to all, and those that waited for that rank repeat it.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "dist/rendezvous/rendezvous.h"
#include "dist/transport/transport.h"

namespace weft::dist {

/// Its functions may be called from any thread. Ranks have their numbers in the job.
class PeerMonitor {
 public:
  /// It rises by one as each of a group's exchanges begins and ends, so it is odd during one.
  using Progress = std::atomic<std::uint64_t>;

  /// A collective of all the job's ranks, which can reach this one at `host`.
  PeerMonitor(const RankEnv& job, Rendezvous& rendezvous, const std::string& host,
              std::chrono::milliseconds timeout);
  PeerMonitor(const PeerMonitor&) = delete;
  PeerMonitor& operator=(const PeerMonitor&) = delete;
  ~PeerMonitor();

  /// A new group's counter, for its transport to keep.
  std::shared_ptr<Progress> track(std::uint32_t group_id);
  /// Whether it is vain to wait for that rank, because it is gone, or it or this one has failed.
  bool is_lost(int rank) const;
  /// The error message for a stall in the group with these ranks. The first is kept for all groups.
  std::string diagnose(Stall stall, std::uint32_t group_id, const std::vector<int>& ranks);
  /// Throws `PeerLost` after a `diagnose`.
  void throw_if_failed() const;

 private:
  struct Peer {
    bool is_closed = false;
    std::string failure;
    std::map<std::uint32_t, std::uint64_t> progress;  // its answers, by group
  };

  void connect(const RankEnv& job, Rendezvous& rendezvous, const std::string& host);
  void serve();
  void handle(int rank, const std::string& frame);
  std::uint64_t progress_in(std::uint32_t group_id) const;
  std::string reported_by(const std::vector<int>& ranks) const;
  std::string name_late_ranks(int awaited, std::uint32_t group_id, const std::vector<int>& ranks);

  int rank_;
  std::chrono::milliseconds timeout_;

  // Once the thread has started, only it uses these, but for posting to the loop.
  EventLoop loop_;
  std::vector<Connection> connections_;
  bool is_stopping_ = false;
  bool has_reported_ = false;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Peer> peers_;  // this rank among them
  std::map<std::uint32_t, std::weak_ptr<Progress>> groups_;
  bool is_report_sent_ = false;
  std::thread thread_;
};

}  // namespace weft::dist
