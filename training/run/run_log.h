#pragma once

#include "training/loop/collapse.h"
#include "training/loop/stopwatch.h"
#include "training/run/metrics.h"
#include "training/run/progress.h"
#include "training/run/run_folder.h"

namespace weft::training {

/// What rank 0 says and writes as a run goes on.
class RunLog {
 public:
  /// Prints the opening lines. A run that is resumed has its checkpoint's `notes`. `clock` has run
  /// since the start.
  RunLog(const RunFolder& folder, Summary summary, const std::optional<Summary>& notes,
         std::int64_t steps, Stopwatch clock);

  const Summary& summary() const { return summary_; }
  const std::filesystem::path& folder() const { return folder_.path(); }

  /// The time since the last call of this or `spent`.
  double lap() { return clock_.lap(); }
  /// Books that time.
  void spent(const char* on) { summary_.seconds[on] += lap(); }

  void step(const StepReport& report, double seconds, std::optional<double> knn = {},
            const std::vector<optim::Round>& rounds = {});
  void say(const std::vector<optim::Round>& rounds);
  void say(const std::string& text) { progress_.say(text); }
  void warn(const std::string& line) { progress_.warn(line); }
  /// Forgets the steps after a checkpoint with these notes.
  void go_back(const Summary& notes);
  void unreadable(const std::vector<std::string>& warnings, const UnreadableImages& all);
  void save(const io::Checkpoint& checkpoint);
  void trained();
  void save(nn::Sequential& encoder);
  void scored(std::vector<Score> scores);
  /// Prints it, and keeps it for the summary and the report.
  void note(const std::string& sentence);
  void finished();
  void ended(const std::exception& error);

 private:
  const RunFolder& folder_;
  Summary summary_;
  std::optional<MetricsLog> metrics_;
  CollapseWatch watch_;
  Progress progress_;
  Stopwatch clock_;
  std::int64_t warned_ = 0;  // of unreadable images
};

}  // namespace weft::training
