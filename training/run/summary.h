// What summary.json holds. docs/formats.md describes it.
#pragma once

#include <weft/training/run.h>

#include "training/eval/scores.h"

namespace weft::training {

/// Of a run's folder as a whole.
constexpr int run_format_version = 1;

struct Summary {
  /// With settled settings, and paths from the root.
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
  /// By what they were spent on.
  std::map<std::string, double> seconds = {};
  std::optional<EmbeddingHealth> embeddings = {};  ///< the last reading
  bool collapsed = false;
  std::vector<std::string> warnings = {};
  std::map<std::string, std::string> unreadable = {};
  std::vector<Score> scores = {};
  std::vector<std::string> held_out = {};  ///< as in `RunData`
  bool rounds_to_bytes = false;            ///< likewise
  std::string init_fingerprint = {};       ///< of the starting weights
};

WEFT_API std::string to_json(const Summary& summary);
/// All but the device, the notes, the error and the scores. It throws for what is not a summary.
WEFT_API Summary summary_from(std::string_view json);

/// Each flag of a run with its value, and then each option as "set NAME".
WEFT_API std::vector<std::pair<std::string, std::string>> flags_of(const Summary& summary);

}  // namespace weft::training
