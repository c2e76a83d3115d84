#include "training/run/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <utility>

namespace weft::training {
namespace {

std::int64_t terminal_columns() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string rough_time(double seconds) {
  if (seconds < 90) return fmt::format("{:.0f} seconds", std::max(seconds, 2.0));
  if (seconds < 90 * 60) return fmt::format("{:.0f} minutes", seconds / 60);
  return fmt::format("{:.1f} hours", seconds / 3600);
}

}  // namespace

std::string clock_time(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

Progress::Progress(std::int64_t steps, std::int64_t batch)
    : is_terminal_(isatty(STDOUT_FILENO) != 0), steps_(steps), batch_(batch) {}

void Progress::end_bar() {
  if (std::exchange(is_bar_shown_, false)) put(stdout, "\n");
}

void Progress::erase_bar() {
  if (std::exchange(is_bar_shown_, false)) put(stdout, "\r\033[K");
}

void Progress::warn(const std::string& line) {
  end_bar();
  put(stderr, "weft: {}\n", line);
}

/// The first step is left out, since it also allocates memory and chooses kernels.
void Progress::estimate_once(std::int64_t step, double seconds) {
  constexpr double enough_seconds = 3;
  if (steps_seen_ == 1 || timed_seconds_ >= enough_seconds) return;
  timed_seconds_ += seconds;
  if (timed_seconds_ < enough_seconds || step == steps_) return;
  const double each = timed_seconds_ / static_cast<double>(steps_seen_ - 1);
  erase_bar();
  print("Training will take about {}", rough_time(each * static_cast<double>(steps_ - step)));
}

void Progress::show(const StepReport& report, double seconds) {
  step_seconds_ +=
      (seconds - step_seconds_) / static_cast<double>(std::min<std::int64_t>(++steps_seen_, 100));
  estimate_once(report.step, seconds);
  since_shown_ += seconds;
  if (steps_seen_ > 1 && report.step < steps_ && since_shown_ < (is_terminal_ ? 0.1 : 10)) return;
  since_shown_ = 0;

  const std::string total = std::to_string(steps_);
  const std::string text =
      fmt::format("step {:>{}}/{}  loss {:7.3f}  {:5.0f} images/s  {} left", report.step,
                  total.size(), total, report.loss, static_cast<double>(batch_) / step_seconds_,
                  clock_time(static_cast<double>(steps_ - report.step) * step_seconds_));
  if (!is_terminal_) return put(stdout, "{}\n", text);

  // A line that wraps cannot be redrawn, so a narrow terminal loses the bar first.
  const std::int64_t columns = terminal_columns() - 1;
  const std::int64_t width = std::min<std::int64_t>(columns - 62, 40);
  std::string line = text;
  if (width >= 5)
    line = fmt::format("[{:.<{}}] {}", std::string(width * report.step / steps_, '#'), width, text);
  put(stdout, "\r{}\033[K", line.substr(0, columns));
  is_bar_shown_ = true;
}

}  // namespace weft::training
