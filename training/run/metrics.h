// metrics.jsonl, and the same numbers as TensorBoard's events.
#pragma once

#include <weft/io/events.h>
#include <weft/training/trainer.h>

#include <functional>

#include "io/files.h"

namespace weft::training {

/// A step, and the DiLoCo rounds and the kNN score that followed it.
struct StepRecord {
  std::int64_t step = 0;
  /// Absent if an elastic worker has caught up to the step without taking it.
  std::optional<StepReport> report = {};
  double seconds = 0;  ///< of the step and its rounds
  std::vector<optim::Round> rounds = {};
  std::optional<double> knn = {};
};

/// The numbers in a line of the file: `step`, `loss` and so on.
using Metrics = std::map<std::string, double>;

/// Calls `use` for each valid line up to that step, and returns how many bytes it has read past.
WEFT_API std::int64_t read_metrics(const std::filesystem::path& path, std::int64_t last_step,
                                   const std::function<void(const Metrics&)>& use);

bool is_event_file(const std::filesystem::path& path);

class MetricsLog {
 public:
  /// Continues after that step. Later lines are removed, and the events are rewritten to match.
  MetricsLog(const std::filesystem::path& path, std::int64_t steps_done);

  void add(const StepRecord& record, std::int64_t batch);
  /// Adds numbers to TensorBoard's events alone.
  void add_events(std::int64_t step, const Metrics& numbers) { events_.add(step, numbers); }

 private:
  void add_event(Metrics line);

  io::EventFile events_;
  io::OutputFile lines_;
};

}  // namespace weft::training
