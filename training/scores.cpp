#include "training/scores.h"

#include <fmt/core.h>
#include <weft/nn/layers.h>
#include <weft/training/evaluation.h>

#include "training/recipe.h"

namespace weft::training {

std::vector<Score> score_and_print(const nn::Sequential& encoder, const Settings& settings,
                                   const datasets::Dataset& data,
                                   const datasets::PixelStatistics& statistics, Device device) {
  const Tensor train_images = data.train.images.to(device);
  const Tensor test_images = data.test.images.to(device);
  if (const std::int64_t count = train_images.shape()[0]; count < KnnOptions().k) {
    fmt::print("kNN uses k = {}, since there are no more training images.\n", count);
  }
  fmt::print("\n{:<24}{:>8}{:>15}\n", "Test accuracy, %", "kNN", "Linear probe");
  std::fflush(stdout);

  std::vector<Score> scores;
  const auto score = [&](const char* key, const char* label, nn::Sequential model,
                         const datasets::PixelStatistics& normalization) {
    model.to(DType::f32);
    model.to(device);
    const Labelled train{embed(model, train_images, normalization), data.train.labels};
    const Labelled test{embed(model, test_images, normalization), data.test.labels};
    scores.push_back({key, knn_accuracy(train, test), linear_probe_accuracy(train, test)});
    fmt::print("{:<24}{:>8.2f}{:>15.2f}\n", label, 100 * scores.back().knn,
               100 * scores.back().linear);
    std::fflush(stdout);
  };
  score("trained", "Trained encoder", encoder.clone(), statistics);
  score("untrained", "Untrained encoder",
        calibrated_encoder(initial_model(settings, train_images), train_images, statistics),
        statistics);
  score("pixels", "Raw pixels in [0, 1]", nn::Sequential{nn::Flatten()}, {});
  return scores;
}

}  // namespace weft::training
