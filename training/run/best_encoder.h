// `--keep-best`: the encoder with the best kNN score on validation images.
#pragma once

#include <weft/io/safetensors.h>

#include "training/run/run_data.h"

namespace weft::training {

/// The metadata key that marks a file as such an encoder.
constexpr const char* best_step_key = "best_step";

/// How the encoder was selected. Its own file records this, so that the two always agree.
struct BestEncoder {
  std::int64_t step = 0;
  double knn = 0;
  /// From `validation_of`. Scores are comparable only if this is the same.
  std::string validation = {};
};

/// Throws an `InputError` if `keep_best` would have no validation images to select on.
void check_keep_best(const RunOptions& options, const RunData& data);
/// Describes the images that a run selects on.
std::string validation_of(const RunOptions& options, const RunData& data);

io::Metadata metadata_of(const BestEncoder& best);
/// Returns nothing unless the path is a readable file that `--keep-best` wrote.
std::optional<BestEncoder> best_encoder_in(const std::filesystem::path& file);

}  // namespace weft::training
