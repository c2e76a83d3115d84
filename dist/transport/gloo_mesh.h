// TCP connections between all of a job's ranks, over Gloo. Only gloo_mesh.cpp includes Gloo.
#pragma once

#include <mutex>

#include "dist/rendezvous/rendezvous.h"
#include "dist/transport/transport.h"

namespace gloo {
class Context;
}

namespace weft::dist {

/// Its functions may be called from any thread.
class GlooMesh {
 public:
  /// A collective of all the job's ranks.
  GlooMesh(const RankEnv& job, Rendezvous& rendezvous, std::chrono::milliseconds timeout);

  /// The numeric address at which the others have reached this rank.
  const std::string& host() const { return host_; }

  /// `Transport::exchange` with these ranks of the job. The `slot` is not 0, and tells this
  /// exchange from all others that are running.
  std::optional<Stall> exchange(const std::vector<int>& ranks, std::uint64_t slot,
                                const Transport::Outgoing& out, const Transport::Incoming& in,
                                Clock::time_point deadline);
  void set_urgent(bool on);
  /// Ends the other ranks' waits for this one.
  void close();

 private:
  std::string try_to_connect(const RankEnv& job, Rendezvous& rendezvous, const std::string& host,
                             std::chrono::milliseconds timeout);

  int rank_;
  std::string host_;
  std::mutex mutex_;
  std::shared_ptr<gloo::Context> context_;  // null once it is closed
  pid_t io_thread_ = 0;
  int urgent_groups_ = 0;
};

}  // namespace weft::dist
