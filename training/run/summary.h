// The contents of summary.json. docs/formats.md describes it.
#pragma once

#include <weft/training/run.h>

#include "training/eval/scores.h"
#include "training/run/best_encoder.h"

namespace weft::training {

/// The format version of a run's folder as a whole.
constexpr int run_format_version = 1;

struct Summary {
  /// With all defaults filled in, and absolute paths.
  RunOptions options;
  Shape images;  ///< [n, channels, height, width], as the encoder sees them
  std::string fingerprint = {};
  int ranks = 1;
  int threads = 1;
  std::string device = {};
  std::vector<std::string> notes = {};

  std::string status = "running";  ///< then "trained" and "finished"; or "stopped" or "failed"
  std::string error = {};
  std::int64_t steps_done = 0;
  std::int64_t steps_skipped = 0;
  std::optional<double> final_loss = {};
  double train_seconds = 0;
  /// The time spent, by activity.
  std::map<std::string, double> seconds = {};
  std::optional<EmbeddingHealth> embeddings = {};  ///< the last measurement
  bool collapsed = false;
  std::vector<std::string> warnings = {};
  std::map<std::string, std::string> unreadable = {};
  std::vector<Score> scores = {};
  std::vector<std::string> held_out = {};  ///< as in `RunData`
  bool rounds_to_bytes = false;            ///< likewise
  std::string init_fingerprint = {};       ///< of the starting weights
  std::string teacher_fingerprint = {};
  std::string validation = {};  ///< with `keep_best`, as in `BestEncoder`
  std::optional<BestEncoder> best = {};
};

WEFT_API std::string to_json(const Summary& summary);
/// Reads all but the device, the notes, the error, the scores and the best encoder. Throws if it is
/// not a summary.
WEFT_API Summary summary_from(std::string_view json);

/// Each stored setting's name, with '-' for '_', and its value; then each option as "set NAME".
WEFT_API std::vector<std::pair<std::string, std::string>> flags_of(const Summary& summary);

}  // namespace weft::training
