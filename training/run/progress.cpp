#include "training/run/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <utility>

namespace weft::training {
namespace {

std::int64_t terminal_columns(std::FILE* out) {
  winsize size{};
  return ioctl(fileno(out), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

std::string clock_time(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

Progress::Progress(std::FILE* out, std::int64_t steps, std::int64_t batch)
    : out_(out), is_terminal_(isatty(fileno(out)) != 0), steps_(steps), batch_(batch) {}

Progress::~Progress() {
  if (line_is_open_) std::fputc('\n', out_);
}

void Progress::say(const std::string& line) {
  put(out_, "{}{}\n", std::exchange(line_is_open_, false) ? "\n" : "", line);
  std::fflush(out_);
}

void Progress::mention(const std::string& line) {
  if (std::exchange(line_is_open_, false)) put(out_, "\r\033[K");
  say(line);
}

void Progress::warn(const std::string& line) {
  if (std::exchange(line_is_open_, false)) put(out_, "\n");
  std::fflush(out_);
  put(stderr, "weft: {}\n", line);
}

void Progress::show(const StepReport& report, double seconds) {
  step_seconds_ +=
      (seconds - step_seconds_) / static_cast<double>(std::min<std::int64_t>(++seen_, 100));
  since_shown_ += seconds;
  if (seen_ > 1 && report.step < steps_ && since_shown_ < (is_terminal_ ? 0.1 : 10)) return;
  since_shown_ = 0;

  const std::string total = std::to_string(steps_);
  const std::string text =
      fmt::format("step {:>{}}/{}  loss {:7.3f}  {:5.0f} images/s  {} left", report.step,
                  total.size(), total, report.loss, static_cast<double>(batch_) / step_seconds_,
                  clock_time(static_cast<double>(steps_ - report.step) * step_seconds_));
  if (is_terminal_) {
    // A line that wraps cannot be redrawn, so a narrow terminal loses the bar first.
    const std::int64_t columns = terminal_columns(out_) - 1;
    const std::int64_t width = std::min<std::int64_t>(columns - 62, 40);
    std::string line = text;
    if (width >= 5)
      line =
          fmt::format("[{:.<{}}] {}", std::string(width * report.step / steps_, '#'), width, text);
    put(out_, "\r{}\033[K", line.substr(0, columns));
    line_is_open_ = true;
  } else {
    put(out_, "{}\n", text);
  }
  std::fflush(out_);
}

}  // namespace weft::training
