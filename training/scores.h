// An encoder's scores, beside those of the baselines that it has to beat.
#pragma once

#include <weft/datasets/dataset.h>
#include <weft/training/trainer.h>

namespace weft::training {

/// Test accuracies, from 0 to 1.
struct Score {
  std::string key;
  double knn;
  double linear;
};

/// Scores `encoder`, the same encoder before training, and raw pixels, and prints them as a table.
std::vector<Score> score_and_print(const nn::Sequential& encoder, const Settings& settings,
                                   const datasets::Dataset& data,
                                   const datasets::PixelStatistics& statistics, Device device);

}  // namespace weft::training
