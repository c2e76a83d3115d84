#pragma once

#include <poll.h>

#include <deque>

#include "dist/transport/socket.h"

namespace weft::dist {

/// Frames of bytes over a socket, and a pulse between them that shows the other end to be alive.
/// Nothing here waits: bytes move in `pump`.
class Channel {
 public:
  Channel() = default;
  explicit Channel(Socket socket) : socket_(std::move(socket)) {}

  /// Starts the pulse, which is often enough for that `patience`. Until then the other end may be a
  /// stranger, and a long frame closes the channel.
  void trust(Clock::duration patience);

  /// The frame must not be empty.
  void send(std::string frame);
  bool has_frame() const { return !arrived_.empty(); }
  std::string take();

  void pump();
  /// What to wait for until the next `pump`.
  pollfd interest() const;

  /// Frames that came before it closed can still be taken.
  bool is_open() const { return socket_.is_open(); }
  bool is_flushed() const { return leaving_.empty(); }
  Clock::time_point last_heard() const { return last_heard_; }
  const Socket& socket() const { return socket_; }

 private:
  void write();
  bool read();

  Socket socket_;
  std::optional<Clock::duration> pulse_;
  Clock::time_point last_heard_ = Clock::now();
  Clock::time_point last_sent_ = Clock::now();
  std::deque<std::string> leaving_;
  std::size_t written_ = 0;  // of the first of those
  std::deque<std::string> arrived_;
  std::string partial_;
  std::optional<std::uint64_t> length_;  // of the frame that is coming, once that is known
};

/// Returns when one of them is ready, or after a moment.
void wait_a_moment(std::vector<pollfd> interests);

}  // namespace weft::dist
