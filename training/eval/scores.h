// An encoder's scores, beside those of the baselines that it has to beat. These are collectives:
// every rank passes all the data, and embeds its share.
#pragma once

#include <weft/training/evaluation.h>
#include <weft/training/trainer.h>

#include "training/loop/unreadable.h"
#include "training/run/run_data.h"

namespace weft::training {

/// Test accuracies, from 0 to 1.
struct Score {
  std::string key;
  double knn;
  double linear;
  double few_label;

  /// For a table.
  const char* title() const;
};

struct Embedded {
  Tensor features;  ///< f32, on the encoder's device
  Tensor samples;   ///< each row's image
  std::vector<datasets::Unreadable> unreadable;
};

/// What the encoder makes of the images, read at the size of `shape`. This is no collective.
/// `progress` gets the number of images so far, after each batch.
Embedded embed_images(nn::Module& encoder, const datasets::Images& images, const Shape& shape,
                      const datasets::PixelStatistics& statistics, Device device,
                      const std::function<void(std::int64_t)>& progress = {});

struct StartingWeights {
  std::string path;
  /// Of what was there at the run's start, if this rank knows it.
  std::string fingerprint;
};

struct Scoring {
  const RunData& data;
  /// Settled.
  const Settings& settings;
  /// Of the encoder's inputs.
  Shape shape;
  Device device;
  const dist::Group& group;
  UnreadableImages& unreadable;

  /// Nothing if too many of the images cannot be read.
  std::optional<double> knn(const nn::Sequential& encoder) const;
  /// Scores `encoder` and, with `baselines`, the weights in `init` if there are any, random weights
  /// and raw pixels. Rank 0 prints them as a table. Each goes into `scores` when it is done.
  void table(const nn::Sequential& encoder, bool baselines, const StartingWeights& init,
             std::vector<Score>& scores) const;
};

}  // namespace weft::training
