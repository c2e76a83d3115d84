#pragma once

#include <fmt/format.h>
#include <weft/training/trainer.h>

#include <cstdio>

namespace weft::training {

/// `fmt::print` that never throws: a terminal or a pipe that has gone must not end a run.
template <class... Values>
void put(std::FILE* out, fmt::format_string<Values...> text, Values&&... values) {
  std::fputs(fmt::format(text, std::forward<Values>(values)...).c_str(), out);
}

/// Shows how training is going: a bar that redraws itself on a terminal, and plain lines elsewhere.
class Progress {
 public:
  Progress(std::FILE* out, std::int64_t steps, std::int64_t batch);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// `seconds` is what the step took.
  void show(const StepReport& report, double seconds);
  /// Prints a line of its own.
  void say(const std::string& line);
  /// The same, but on a terminal it takes the bar's place.
  void mention(const std::string& line);
  /// As `say`, to standard error.
  void warn(const std::string& line);

 private:
  std::FILE* out_;
  bool is_terminal_;
  std::int64_t steps_;
  std::int64_t batch_;
  std::int64_t seen_ = 0;
  double step_seconds_ = 0;  // a moving average
  double since_shown_ = 0;
  bool line_is_open_ = false;
};

/// "1:05" or "2:01:05".
std::string clock_time(double seconds);

}  // namespace weft::training
