// An encoder's scores, and those of the baselines that it should beat.
#pragma once

#include <weft/training/evaluation.h>
#include <weft/training/trainer.h>

#include <cstdio>

#include "training/run/run_data.h"
#include "training/run/unreadable.h"

namespace weft::training {

/// A collective. Fits the classifiers to the ranks' rows of `train`, and scores them on `test`.
Score score_of(const std::string& key, const std::string& name, const Labelled& train,
               const Labelled& test, const std::vector<std::string>& classes,
               const dist::Group& group, KnnOptions knn = {});

/// "The classifiers are fitted to 80 images, and scored on 20."
std::string describe_split(const RunData& data);

/// The lines of a table of scores. Names take `width` columns.
std::string score_header(const RunData& data, std::size_t width = 24);
std::string score_row(const Score& score, std::size_t width = 24);

/// The linear probes' accuracy for each class, with a heading.
std::string scores_by_class(const std::vector<Score>& scores);

/// Its functions are collectives: every rank has all the data, and embeds its share.
struct Scorer {
  const RunData& data;
  const Settings& settings;  ///< resolved
  Shape shape;               ///< of the encoder's inputs
  Device device;
  const dist::Group& group;
  UnreadableImages& unreadable;
  std::FILE* out = stdout;
  /// Whether `table` starts with the encoder's accuracy for each class.
  bool shows_classes = false;

  /// Returns nothing if too many of the images cannot be read.
  std::optional<double> knn(const nn::Sequential& encoder) const;
  /// Scores `encoder` and, with `baselines`, any weights at the path `init`, random weights and raw
  /// pixels. Rank 0 prints a table, and each score is appended to `scores` as soon as it is known.
  /// `init_fingerprint` is that of `init` at the run's start, or empty if this rank lacks it.
  void table(const nn::Sequential& encoder, bool baselines, const std::string& init,
             const std::string& init_fingerprint, std::vector<Score>& scores) const;
};

}  // namespace weft::training
