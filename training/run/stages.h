// The stages of a run which are the same however its steps were shared.
#pragma once

#include "training/run/run_log.h"
#include "training/run/setup.h"

namespace weft::training {

constexpr double seconds_between_checkpoints = 600;

/// `settings` are the trainer's.
Summary first_summary(const Setup& setup, const Settings& settings, Device device, int ranks);
/// Those that were known at a checkpoint, but for images that may be back.
UnreadableImages unreadable_in(const Summary& notes);

// These are collectives of the scoring's group. Only its rank 0 has a log.

void share_unreadable(const Scoring& scoring, RunLog* log);
/// That of one of DiLoCo's workers, unless its weights are not finite for now.
std::optional<double> knn_of_worker(const Trainer& trainer, const Scoring& scoring);
/// Saves and scores the encoder, and writes the report.
void finish_run(const Trainer& trainer, const Scoring& scoring, const RunOptions& options,
                RunLog* log);

[[noreturn]] void fail_as_stopped(int signal, std::int64_t step,
                                  const std::filesystem::path& folder);

}  // namespace weft::training
