// Connections between all ranks, over Gloo. This is the only file pair that knows Gloo.
#pragma once

#include <weft/tensor/error.h>

#include <span>

#include "dist/rendezvous/rendezvous.h"

namespace weft::dist {

/// A rank has died, or missed the deadline.
class PeerLost : public Error {
 public:
  using Error::Error;
};

/// Other connections than Gloo's, for a group whose ranks may be lost and replaced.
class Transport {
 public:
  virtual ~Transport() = default;
  /// As `GlooTransport::exchange`, with a patience of its own.
  virtual void exchange(const std::vector<std::span<const std::byte>>& out,
                        const std::vector<std::span<std::byte>>& in) = 0;
};

/// One group's use of the connections. Its `channel` keeps its messages apart from other groups'.
class GlooTransport {
 public:
  /// Connects all of the job's ranks.
  GlooTransport(const RankEnv& job, Rendezvous& meeting, std::uint32_t channel,
                std::chrono::milliseconds timeout);
  GlooTransport(std::shared_ptr<Transport> wires, int rank, int size);
  /// Some of the ranks, this one among them, over the same connections.
  GlooTransport among(const std::vector<int>& ranks, std::uint32_t channel) const;

  int rank() const { return rank_; }
  const std::vector<int>& job_ranks() const { return job_ranks_; }
  std::uint32_t channel() const { return channel_; }
  std::chrono::milliseconds timeout() const { return timeout_; }
  std::int64_t bytes_sent() const { return bytes_sent_; }

  /// Sends `out[r]` to every other rank r, and receives from it into `in[r]`. A message may be
  /// shorter than its buffer; where one end is empty the other must be too. If this throws, the
  /// connections are closed, so that the other ranks need not wait for their deadlines.
  void exchange(const std::vector<std::span<const std::byte>>& out,
                const std::vector<std::span<std::byte>>& in, Clock::time_point deadline);

  /// While this is on, a message that arrives interrupts a thread that computes on the same core.
  /// Otherwise each step of a collective would wait for the end of that thread's time slice.
  void hurry(bool on) const;
  /// For a thread that only waits for messages, and so is woken by one that holds Gloo's locks.
  static void interrupt_no_other_thread();

  /// Whether no goodbye is owed: another group will keep the connections open, or they are wires.
  bool is_borrowed() const { return wires_ || (is_subgroup_ && connections_.use_count() > 1); }
  /// The connections close when the last group lets go of them.
  void close() { connections_ = nullptr; }

 private:
  struct Connections;

  /// Returns what went wrong, if anything.
  std::string connect(const RankEnv& job, Rendezvous& meeting, const std::string& host,
                      std::chrono::milliseconds patience);

  std::shared_ptr<Connections> connections_;
  std::shared_ptr<Transport> wires_;  // in their place
  int rank_;
  std::vector<int> job_ranks_;
  std::uint32_t channel_;
  std::chrono::milliseconds timeout_;
  std::uint32_t round_ = 0;
  std::int64_t bytes_sent_ = 0;
  bool is_subgroup_ = false;
};

}  // namespace weft::dist
