// Sockets that carry frames and heartbeats, for the rendezvous and for elastic workers. They are
// built on Asio, which only connection.cpp includes.
#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "dist/clock.h"
#include "dist/rendezvous/rank_env.h"

namespace weft::dist {

/// A TCP address, or else the name of a Unix socket that accepts only this user's processes.
struct Endpoint {
  std::optional<Address> address;
  std::string local_name = {};

  std::string text() const { return address ? address->text() : "this machine"; }
};

/// Connections make progress, and send heartbeats, only while a thread polls their loop. The loop
/// must outlive them. Only `post` is thread-safe.
class WEFT_API EventLoop {
 public:
  EventLoop();
  ~EventLoop();

  /// Waits for an event, and then handles all that are ready.
  void poll(Clock::duration longest_wait = std::chrono::milliseconds(20));
  /// Returns whether the condition came true by the deadline.
  bool poll_until(Clock::time_point deadline, const std::function<bool()>& condition);
  void post(std::function<void()> task);

 private:
  friend class Connection;
  friend class Listener;
  struct Context;
  std::unique_ptr<Context> context_;
};

/// The other end may be any program, so until `trust` a connection reads only the frames that
/// `receive` asks for, and closes if one is longer than 2 KiB.
class WEFT_API Connection {
 public:
  /// A closed connection.
  Connection() = default;
  /// Starts to connect, and retries until something listens. Frames that are sent meanwhile are
  /// queued. Throws if the host's name does not resolve by the deadline.
  Connection(EventLoop& loop, const Endpoint& endpoint, Clock::time_point deadline = {});
  Connection(Connection&&) = default;
  Connection& operator=(Connection&& other) noexcept;
  ~Connection() { close(); }

  /// From now on, frames up to this size are read as they arrive. The connection closes on a
  /// longer one, or if more than `max_queued_frames` wait for `receive`.
  void trust(std::uint64_t max_frame_bytes = UINT64_MAX, std::size_t max_queued_frames = SIZE_MAX);
  /// Sends heartbeats often enough for a peer that gives up after `timeout` of silence.
  void start_heartbeats(Clock::duration timeout);

  void send(std::string frame);
  /// The next frame, if one has arrived, even after the connection has closed.
  std::optional<std::string> receive();

  // These poll the loop until they succeed, the connection closes or the deadline passes.
  bool wait_until_connected(Clock::time_point deadline);
  std::optional<std::string> receive(Clock::time_point deadline);
  void flush(Clock::time_point deadline);

  // Unframed bytes, for another program's protocol. They cannot be received after `trust`.
  void send_bytes(std::string bytes);
  std::optional<std::string> receive_bytes(std::uint64_t size, Clock::time_point deadline);

  void close();
  /// True also while it is connecting.
  bool is_open() const;
  bool has_connected() const;
  bool is_flushed() const;
  Clock::time_point last_heard() const;
  /// The numeric address of each end. It is empty for loopback and for a Unix socket.
  std::string local_host() const;
  std::string remote_host() const;

 private:
  friend class Listener;
  struct State;
  std::shared_ptr<State> state_;  // shared with the pending operations
};

/// A listening socket. It never waits for a client, which may be unknown and never speak.
class WEFT_API Listener {
 public:
  /// Throws if the host's name does not resolve by the deadline.
  Listener(EventLoop& loop, const Endpoint& endpoint, Clock::time_point deadline = {});
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  int port() const;
  /// Calls `handle` with each client that has sent its first frame. A client that `handle` neither
  /// takes nor closes is offered again, until it has been silent for the `timeout` or more than
  /// `most_ranks` newer ones wait.
  void accept(const std::function<void(Connection&, const std::string& hello)>& handle,
              Clock::duration timeout = Clock::duration::max());

 private:
  struct Client {
    Connection connection;
    std::optional<std::string> hello;
  };
  struct State;

  EventLoop& loop_;
  std::shared_ptr<State> state_;
  std::deque<Client> clients_;
};

/// A plain value's bytes. weft runs only on little-endian machines.
template <class T>
std::string packed(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// The inverse of `packed`. The result is all zeros if the size is wrong.
template <class T>
T unpacked(std::string_view bytes) {
  T value{};
  if (bytes.size() == sizeof value) std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

/// A frame is the length of its text in 8 bytes, and then the text.
inline std::string framed(const std::string& text) {
  return packed<std::uint64_t>(text.size()) + text;
}

}  // namespace weft::dist
