#pragma once

#include <fmt/format.h>
#include <weft/training/trainer.h>

#include <cstdio>

namespace weft::training {

/// Prints and flushes, and never throws: a closed terminal or pipe must not end a run.
template <class... Values>
void put(std::FILE* out, fmt::format_string<Values...> text, Values&&... values) {
  std::fputs(fmt::format(text, std::forward<Values>(values)...).c_str(), out);
  std::fflush(out);
}

/// Shows training's progress: a bar that redraws itself on a terminal, and plain lines elsewhere.
class Progress {
 public:
  Progress(std::int64_t steps, std::int64_t batch);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { end_bar(); }

  /// `seconds` is the duration of the step.
  void show(const StepReport& report, double seconds);
  /// Prints a line below the bar.
  template <class... Values>
  void print(fmt::format_string<Values...> text, Values&&... values) {
    end_bar();
    put(stdout, "{}\n", fmt::format(text, std::forward<Values>(values)...));
  }
  /// Prints a line below the bar, to standard error.
  void warn(const std::string& line);
  /// Makes the next line take the bar's place.
  void erase_bar();

 private:
  void end_bar();
  void estimate_once(std::int64_t step, double seconds);

  bool is_terminal_;
  std::int64_t steps_;
  std::int64_t batch_;
  std::int64_t steps_seen_ = 0;
  double step_seconds_ = 0;  // a moving average
  double since_shown_ = 0;
  double timed_seconds_ = 0;  // of the steps that the estimate is measured on
  bool is_bar_shown_ = false;
};

/// "1:05" or "2:01:05".
std::string clock_time(double seconds);

}  // namespace weft::training
