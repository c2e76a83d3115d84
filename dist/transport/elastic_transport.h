// The transport between elastic workers. It does without Gloo, which cannot be cancelled while it
// connects, and aborts the process if a peer dies at the wrong moment of that.
#pragma once

#include <set>

#include "dist/transport/connection.h"
#include "dist/transport/transport.h"

namespace weft::dist {

/// The ranks that reduce together, one from each worker, as the coordinator has listed them.
struct PeerList {
  std::uint64_t coordinator_id = 0;
  /// It rises with each new list, which fences off the ranks of all earlier ones.
  std::int64_t generation = 0;
  int rank = 0;
  std::vector<Endpoint> endpoints;
};

/// Decides when a wait ends with `PeerLost`, in place of a collective's deadline.
struct FailureDetector {
  /// How long a peer may be silent. One that is only slow still sends heartbeats.
  Clock::duration timeout;
  std::function<bool()> is_cancelled;
  /// The ranks that were silent, or could not be reached.
  std::set<int> silent = {};
};

/// Connects to the ranks before this one in the list, and accepts those after it.
std::unique_ptr<Transport> connect_elastic(EventLoop& loop, Listener& listener,
                                           const PeerList& peers, FailureDetector& detector);

}  // namespace weft::dist
