// The patterns in which a group's bytes travel.
//
// Long messages, and all those of a small group, go straight to their ranks in one round. In a
// large group, short ones take Bruck's algorithms, in which a rank sends one message in each of
// ⌈log₂ N⌉ rounds. Ranks only forward bytes, so the pattern never changes a result.
#pragma once

#include "dist/transport/transport.h"

namespace weft::dist {

/// Every rank must make the same calls, with the same limits on lengths.
class Router {
 public:
  using Bytes = std::span<const std::byte>;

  explicit Router(Transport& transport);

  /// Every rank's bytes, of any lengths up to `longest`. They are valid until the next call.
  Transport::Outgoing all_gather_short(Bytes own, std::size_t longest);
  /// Sends this rank's part to all, and fills the others. Every rank knows all the lengths.
  void all_gather(const Transport::Incoming& parts);
  /// Sends `out[r]` to every other rank r, and fills `in[r]` from it. No rank's part is longer than
  /// `longest`.
  void all_to_all(const Transport::Outgoing& out, const Transport::Incoming& in,
                  std::size_t longest);
  void barrier() { all_gather_short({}, 0); }

  Clock::time_point deadline;
  std::int64_t bytes_sent = 0;
  std::int64_t messages_sent = 0;

 private:
  /// The rank this far after this one, around the ring.
  int rank_at(int distance) const { return (rank_ + size_ + distance) % size_; }
  void exchange(const Transport::Outgoing& out, const Transport::Incoming& in);
  void shift(int distance, Bytes out, std::span<std::byte> in);

  Transport& transport_;
  int rank_;
  int size_;
  bool forwards_;
  std::vector<std::byte> inbox_;
};

}  // namespace weft::dist
