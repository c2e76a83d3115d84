#pragma once

#include <atomic>
#include <csignal>
#include <vector>

#include "dist/clock.h"

namespace weft::dist {

/// While one lives, SIGTERM, SIGINT and SIGHUP only ask the process to stop, where they would have
/// ended it. A second Ctrl-C, a second or more after the first, still does.
class StopSignals {
 public:
  StopSignals() {
    first_signal = 0;
    for (const int number : {SIGHUP, SIGINT, SIGTERM}) {
      struct sigaction action {};
      sigaction(number, nullptr, &action);
      if (action.sa_handler != SIG_DFL) continue;
      action.sa_handler = on_signal;
      action.sa_flags = SA_RESTART;
      sigaction(number, &action, nullptr);
      caught_.push_back(number);
    }
  }
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals() {
    for (const int number : caught_) std::signal(number, SIG_DFL);
  }

  /// The signal that has come, or 0.
  int received() const { return first_signal; }

 private:
  // One request may arrive twice: from the terminal or a scheduler, and through a launcher.
  static void on_signal(int number) {
    if (first_signal == 0) {
      first_time = Clock::now();
      first_signal = number;
      std::signal(SIGPIPE, SIG_IGN);  // it may have ended a `tee` too
    } else if (number == SIGINT && Clock::now() - first_time.load() >= std::chrono::seconds(1)) {
      std::signal(SIGINT, SIG_DFL);
      std::raise(SIGINT);
    }
  }

  static inline std::atomic<int> first_signal = 0;
  static inline std::atomic<Clock::time_point> first_time;
  std::vector<int> caught_;
};

}  // namespace weft::dist
