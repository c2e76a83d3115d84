// How a job's ranks find each other: a few rounds of short texts, through rank 0 or through
// torchrun's agent. It ends when Gloo has connected them.
#pragma once

#include <memory>
#include <vector>

#include "dist/transport/socket.h"

namespace weft::dist {

class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  /// Every rank's text. Throws, naming a rank, if one is gone or late.
  virtual std::vector<std::string> share(const std::string& text) = 0;
  /// This rank's way to the meeting, which is not open on a rank that hosts it.
  virtual const Socket& socket() const = 0;
};

/// `number` counts the meetings that the job has had before.
std::unique_ptr<Rendezvous> meet(const RankEnv& job, std::uint64_t number,
                                 std::chrono::milliseconds timeout);
std::unique_ptr<Rendezvous> meet_at_agent(const RankEnv& job, std::uint64_t number,
                                          std::chrono::milliseconds timeout);

/// Nothing if the socket closes, the deadline passes, or the length is beyond reason.
std::optional<std::string> receive_text(const Socket& socket, Clock::time_point deadline);

/// "rank 2 did not arrive within 300 s".
std::string lateness(const std::vector<int>& ranks, std::chrono::milliseconds timeout);

}  // namespace weft::dist
