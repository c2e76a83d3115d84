#pragma once

#include "training/run/summary.h"

namespace weft::training {

/// A run's data and settings, resolved before any rank trains or writes. Options that cannot be
/// used are an `InputError`.
struct PreparedRun {
  explicit PreparedRun(RunOptions given, std::optional<int> ranks = {});

  /// Builds the method, with all the checks that training makes, and returns its views.
  std::vector<datasets::Views> checked_views() const;
  /// The summary before the first step. `resolved` are the trainer's settings.
  Summary summary(const Settings& resolved, Device device, int ranks) const;

  /// The summary in the run's folder, when resuming.
  std::optional<Summary> stored;
  RunOptions options;
  RunData data;
  /// For the trainer. When resuming, those that the options leave open are the stored ones.
  Settings settings;
  std::string init_fingerprint;  ///< of the weights that the run started from
  std::string teacher_fingerprint;
  bool is_finished = false;

 private:
  void choose_automatic_settings();
  void prepare_to_resume();
  void prepare_teacher();
};

/// Rank 0 first checks the run's folder. If the run has already finished, it prints that, and every
/// rank gets nothing.
std::optional<PreparedRun> prepare_run(const RunOptions& options, int rank, int ranks);

}  // namespace weft::training
