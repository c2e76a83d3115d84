#pragma once

#include <unistd.h>

#include <future>
#include <utility>

#include "dist/clock.h"

namespace weft::dist {

/// Owns a file descriptor, or none.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (is_open()) close(number_);
  }

  int number() const { return number_; }
  bool is_open() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

/// The read end and the write end, both close-on-exec.
std::pair<Descriptor, Descriptor> make_pipe();

/// Forwards the ranks' output to the launcher's own streams, in whole lines with labels. It has
/// a thread of its own, since a reader that stalls must not keep the launcher from its signals.
class LogForwarder {
 public:
  LogForwarder();

  /// Returns the end that a rank writes to. It is a terminal if `to` is, so the rank buffers alike.
  Descriptor add(int to, std::string label);
  /// Call it after the last `add`.
  void start();
  /// Call it once the ranks have ended. Returns whether all output was forwarded in time.
  bool finish(std::chrono::milliseconds timeout);
  /// The errno of a failed write, or 0. A broken pipe is left for the rank to notice.
  int error() const;

 private:
  struct Stream;
  struct Shared;  // with the thread, which may outlive the launcher
  std::shared_ptr<Shared> shared_;
  std::future<void> done_;
};

}  // namespace weft::dist
