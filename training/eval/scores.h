// An encoder's scores, and those of the baselines that it should beat.
#pragma once

#include <weft/training/evaluation.h>
#include <weft/training/trainer.h>

#include "training/run/run_data.h"
#include "training/run/unreadable.h"

namespace weft::training {

/// Test accuracies, from 0 to 1.
struct Score {
  std::string key;
  double knn;
  double linear;
  double few_label;

  /// The name of its row in a table.
  const char* title() const;
};

/// Its functions are collectives: every rank has all the data, and embeds its share.
struct Scorer {
  const RunData& data;
  const Settings& settings;  ///< resolved
  Shape shape;               ///< of the encoder's inputs
  Device device;
  const dist::Group& group;
  UnreadableImages& unreadable;

  /// Returns nothing if too many of the images cannot be read.
  std::optional<double> knn(const nn::Sequential& encoder) const;
  /// Scores `encoder` and, with `baselines`, any weights at the path `init`, random weights and raw
  /// pixels. Rank 0 prints a table, and each score is appended to `scores` as soon as it is known.
  /// `init_fingerprint` is that of `init` at the run's start, or empty if this rank lacks it.
  void table(const nn::Sequential& encoder, bool baselines, const std::string& init,
             const std::string& init_fingerprint, std::vector<Score>& scores) const;
};

}  // namespace weft::training
