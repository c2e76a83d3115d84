#pragma once

#include "training/loop/collapse.h"
#include "training/run/metrics.h"
#include "training/run/progress.h"
#include "training/run/run_folder.h"

namespace weft::training {

/// What rank 0 prints and writes during a run.
class RunLog {
 public:
  /// Prints the opening lines. When resuming, `saved` is the summary in the checkpoint.
  RunLog(const RunFolder& folder, Summary initial, const std::optional<Summary>& saved);

  void add_step(const StepRecord& record);
  void print_rounds(const std::vector<optim::Round>& rounds);
  /// Forgets the steps after the checkpoint that has this summary.
  void roll_back(const Summary& saved);
  void add_unreadable(const std::vector<std::string>& warnings, const UnreadableImages& all);
  /// Prints the sentence, and keeps it for the summary and the report.
  void add_note(const std::string& sentence);
  /// Saves the encoder as the best one, unless an earlier one has scored as much.
  void keep_if_best(nn::Sequential& encoder, std::int64_t step, double knn);
  void add_scores(std::vector<Score> scores);
  void end_training();
  void save(nn::Sequential& encoder);
  /// Marks the run as finished.
  void end();
  /// Marks the run as stopped or failed.
  void end(const std::exception& error);

  Summary summary;
  Progress progress;

 private:
  void restore_best();

  const RunFolder& folder_;
  std::optional<MetricsLog> metrics_;
  CollapseDetector collapse_;
  std::int64_t unreadable_warnings_ = 0;
};

}  // namespace weft::training
