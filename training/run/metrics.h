// metrics.jsonl, and the same numbers as TensorBoard's events.
#pragma once

#include <weft/io/events.h>
#include <weft/training/trainer.h>

#include <functional>

#include "io/files.h"

namespace weft::training {

/// A line of the file: `step`, `loss` and so on.
using Metrics = std::map<std::string, double>;

/// Calls `use` for each line up to that step, until one is damaged. Returns the bytes of those.
WEFT_API std::int64_t read_metrics(const std::filesystem::path& path, std::int64_t last_step,
                                   const std::function<void(const Metrics&)>& use);

bool is_event_file(const std::filesystem::path& path);

class MetricsLog {
 public:
  /// Goes on after that step: later lines go, and the events are written anew from those that stay.
  MetricsLog(const std::filesystem::path& path, std::int64_t steps_done);

  void add(const StepReport& report, double images_per_second, std::optional<double> knn,
           const std::vector<optim::Round>& rounds);

 private:
  void add_event(Metrics line);

  io::EventFile events_;
  io::OutputFile lines_;
};

}  // namespace weft::training
