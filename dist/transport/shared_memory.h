// Memory that a group's ranks share, with a ring buffer from each rank to each other.
//
// It is an anonymous file of rank 0's, which the others open through /proc. So it has no name in
// /dev/shm, only their user can open it, and it is freed when the last of them ends, even by a
// kill.
#pragma once

#include <memory>
#include <optional>

#include "dist/transport/transport.h"

namespace weft::dist {

class PeerMonitor;

class SharedMemory {
 public:
  /// A collective, over the group's present transport. Unless every rank can map the memory, all
  /// get null. Ranks in different network namespaces count as being on different machines.
  static std::unique_ptr<SharedMemory> set_up(Transport& group, Clock::time_point deadline);

  SharedMemory(const Transport& group, std::byte* mapping);
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  /// As `Transport::exchange`.
  std::optional<Stall> exchange(const Transport::Outgoing& out, const Transport::Incoming& in,
                                Clock::time_point deadline, const PeerMonitor& monitor);
  /// As `Transport::shared_buffers`.
  Transport::Incoming buffers() const;

 private:
  struct Layout;
  struct Message;

  bool advance(std::vector<Message>& messages) const;

  int rank_;
  std::vector<int> job_ranks_;
  std::byte* mapping_;
  Clock::duration spin_time_;
};

}  // namespace weft::dist
