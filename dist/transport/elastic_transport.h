// Connections among elastic workers. They do without Gloo, which cannot be called off while it
// connects, and aborts the process if a peer dies at the wrong moment of that.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "dist/elastic/channel.h"
#include "dist/transport/gloo_transport.h"

namespace weft::dist {

/// The ranks of one lane, as the coordinator has listed them.
struct Roster {
  std::uint64_t coordinator = 0;
  /// It rises with each new list, which fences off the ranks of all earlier ones.
  std::int64_t generation = 0;
  int place = 0;
  std::vector<Endpoint> doors;
};

/// Where a rank is called by those after it in a roster.
class Door {
 public:
  explicit Door(const Endpoint& endpoint) : socket_(Socket::listen(endpoint)) {}

  const Socket& socket() const { return socket_; }
  /// The callers that have come for this roster, by their places. Those for a later one stay.
  std::map<int, Channel> answer(const Roster& roster);

 private:
  struct Caller {
    Channel channel;
    std::string greeting = {};
  };

  Socket socket_;
  std::deque<Caller> callers_;
};

/// What the lane's waits end on, with a `PeerLost`.
struct Watch {
  /// How long a peer may be silent. One that is only slow still has a pulse.
  Clock::duration patience;
  std::function<bool()> is_called_off;
  /// The places of the peers that were silent, or could not be reached.
  std::set<int> silent = {};
};

class LaneWires final : public Transport {
 public:
  LaneWires(Door& door, const Roster& roster, Watch& watch);

  void exchange(const std::vector<std::span<const std::byte>>& out,
                const std::vector<std::span<std::byte>>& in) override;

 private:
  void wait_while(const std::function<bool(int peer)>& is_awaited,
                  const std::function<void()>& progress, int door = -1);

  int place_;
  int size_;
  Watch& watch_;
  std::map<int, Channel> peers_;
};

}  // namespace weft::dist
