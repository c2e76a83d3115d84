// The rendezvous: how a job's ranks find each other before they have a transport. They exchange a
// few short texts through rank 0, or through the store of torchrun's agent.
#pragma once

#include "dist/transport/connection.h"

namespace weft::dist {

class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  /// Every rank's text. Throws an error that names the rank if one is gone or late.
  virtual std::vector<std::string> all_gather(const std::string& text) = 0;
  /// The address at which the others can reach this rank. It is a collective.
  std::string reachable_host(const RankEnv& job);

 protected:
  static constexpr std::uint64_t max_text_bytes = 1 << 24;
  /// "rank 2 did not arrive within 300 s".
  static std::string timeout_message(const std::vector<int>& ranks, Clock::duration timeout);

  EventLoop loop;
  Connection server;  ///< closed on the rank that is the server
};

/// `number` counts the job's earlier calls.
std::unique_ptr<Rendezvous> start_rendezvous(const RankEnv& job, std::uint64_t number,
                                             std::chrono::milliseconds timeout);
std::unique_ptr<Rendezvous> start_torchrun_rendezvous(const RankEnv& job, std::uint64_t number,
                                                      std::chrono::milliseconds timeout);

}  // namespace weft::dist
