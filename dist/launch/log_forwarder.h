#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <vector>

#include "dist/transport/socket.h"

namespace weft::dist {

/// Passes what the ranks write on to the launcher's own streams, in whole lines with labels. It has
/// a thread of its own, since a reader that stalls must not keep the launcher from its signals.
class LogForwarder {
 public:
  /// The end for a rank to write to. If `to` is a terminal so is that, and the rank buffers alike.
  Descriptor add(int to, std::string label);
  /// After the last `add`.
  void start();
  /// Once the ranks have ended. Returns whether all that they wrote has been passed on by then.
  bool finish(std::chrono::milliseconds patience);
  /// Why some output was lost, or 0. That its reader has gone is for the rank to find.
  int error() const { return shared_->error; }

 private:
  struct Stream {
    int to;
    std::string label;
    Descriptor outlet;
    std::string held = {};
    Clock::time_point last_read = {};
    bool is_in_line = false;

    bool read_some();
    /// Returns an error's number, or 0.
    int write_out(std::size_t count);
  };

  /// The thread's, which may outlive the launcher.
  struct Shared {
    std::vector<Stream> streams;
    std::atomic<bool> is_ending = false;
    std::atomic<int> error = 0;

    void work();
    bool pass_on(Stream& stream);
  };

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::future<void> done_;
};

}  // namespace weft::dist
