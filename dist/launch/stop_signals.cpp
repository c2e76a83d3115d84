#include "dist/launch/stop_signals.h"

#include <atomic>
#include <csignal>

#include "dist/clock.h"

namespace weft::dist {
namespace {

std::atomic<int> first_signal = 0;
std::atomic<Clock::time_point> first_time;

// One request may arrive twice: from the terminal or a scheduler, and through a launcher.
void on_signal(int number) {
  if (first_signal == 0) {
    first_time = Clock::now();
    first_signal = number;
    std::signal(SIGPIPE, SIG_IGN);  // it may have ended a `tee` too
  } else if (number == SIGINT && Clock::now() - first_time.load() >= std::chrono::seconds(1)) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
}

}  // namespace

StopSignals::StopSignals() {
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

StopSignals::~StopSignals() {
  for (const int number : caught_) std::signal(number, SIG_DFL);
}

int StopSignals::received() const { return first_signal; }

}  // namespace weft::dist
