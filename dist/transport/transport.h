// How a process group's bytes travel between hosts. `DeviceTransport` is the counterpart for GPUs.
#pragma once

#include <weft/tensor/error.h>

#include <span>
#include <vector>

#include "dist/clock.h"

namespace weft::dist {

/// Another rank has died or timed out.
class PeerLost : public Error {
 public:
  using Error::Error;
};

/// The rank, by its number in the job, for which an exchange has waited in vain. That rank may only
/// have been waiting for another.
struct Stall {
  int rank;
  bool is_late;  ///< whether the deadline has passed, or else a connection has closed
};

class Transport {
 public:
  using Outgoing = std::vector<std::span<const std::byte>>;
  using Incoming = std::vector<std::span<std::byte>>;

  virtual ~Transport() = default;

  /// Sends `out[r]` to every other rank r, and receives from it into `in[r]`. A message may be
  /// shorter than its buffer, but if one of them is empty the other must be too. Throws `PeerLost`.
  virtual void exchange(const Outgoing& out, const Incoming& in, Clock::time_point deadline) = 0;

  /// Whether a message may reach its rank by way of others. A failure is then still traced to the
  /// rank that caused it.
  virtual bool allows_forwarding() const { return false; }
  /// If the ranks share memory, a buffer of each rank's, all of one size, that every rank can read
  /// and write. What a rank wrote before it sent a message is visible to those that receive it.
  virtual Incoming shared_buffers() const { return {}; }

  /// While this is on, a message that arrives preempts a thread that computes on the same core.
  /// Otherwise each step of a collective would wait for the end of that thread's time slice.
  virtual void set_urgent(bool /*on*/) {}
  /// Whether the ranks must wait for each other before they close the transport.
  virtual bool needs_final_barrier() const { return false; }
  virtual void close() = 0;

  int rank = 0;
  /// Each rank's number in the whole job, by which errors name it.
  std::vector<int> job_ranks;
};

}  // namespace weft::dist
