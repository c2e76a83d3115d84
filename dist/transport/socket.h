// Stream sockets with deadlines, and the bytes that numbers and texts travel as.
#pragma once

#include <chrono>
#include <optional>
#include <utility>

#include "dist/rendezvous/rank_env.h"

namespace weft::dist {

using Clock = std::chrono::steady_clock;

/// An open file, or none.
class WEFT_API Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int number() const { return number_; }
  bool is_open() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

/// A job's address. Without one it is a name on this machine, which only this user's sockets pass.
struct Endpoint {
  std::optional<Address> address;
  std::string local_name = {};

  std::string text() const { return address ? address->text() : "this machine"; }
};

class WEFT_API Socket : public Descriptor {
 public:
  using Descriptor::Descriptor;

  /// Until the deadline, it waits for the host's name to resolve.
  static Socket listen(const Endpoint& endpoint, Clock::time_point deadline = {});
  /// Tries until something listens there. If nothing does in time, the result is not open.
  static Socket connect(const Endpoint& endpoint, Clock::time_point deadline);
  /// Not open if no connection is waiting.
  Socket accept() const;

  // These fail if the other end has closed, or at the deadline.
  bool send(std::string_view bytes, Clock::time_point deadline) const;
  /// Appends to `bytes` until it has that size.
  bool receive(std::string& bytes, std::size_t size, Clock::time_point deadline) const;
  bool has_closed() const;

  /// The numeric addresses of the two ends, or empty for one on loopback.
  std::string own_host() const;
  std::string other_host() const;
  int own_port() const;

 private:
  bool wait_for(short event, Clock::time_point deadline) const;
  bool is_with_other_user() const;
};

/// A number as it travels. weft runs only on little-endian machines.
template <class T>
std::string packed(T number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

/// A text as it travels: its length in 8 bytes, then itself.
inline std::string framed(const std::string& text) {
  return packed<std::uint64_t>(text.size()) + text;
}

/// The whole milliseconds that reach the deadline, or 0 once it has passed.
std::chrono::milliseconds time_until(Clock::time_point deadline);

inline double seconds_in(Clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

}  // namespace weft::dist
