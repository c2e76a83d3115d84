#include "training/scores.h"

#include <fmt/format.h>
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/nn/layers.h>

#include "autograd/tape.h"
#include "dist/patience.h"
#include "tensor/compute.h"
#include "training/recipe.h"

namespace weft::training {
namespace {

/// This rank's share of the images to fit to, and of the test images.
std::pair<Labelled, Labelled> embedded(const Scoring& scoring, nn::Sequential model,
                                       const Shape& shape,
                                       const datasets::PixelStatistics& statistics) {
  model.to(DType::f32);
  model.to(scoring.device);
  const auto of = [&](const datasets::Part& part) {
    const auto [begin, end] = scoring.group.share(part.images.size());
    const datasets::Images own =
        part.images.select(slice(arange(end), 0, begin, end).to_vector<std::int64_t>());
    const Embedded found = embed_images(model, own, shape, statistics, scoring.device);
    scoring.unreadable.add(own, found.unreadable);
    return Labelled{found.features,
                    index_select(slice(part.labels, 0, begin, end), 0, found.samples)};
  };
  return {of(scoring.data.fit), of(scoring.data.test)};
}

}  // namespace

const char* Score::title() const {
  return key == "trained"     ? "Trained encoder"
         : key == "untrained" ? "Untrained encoder"
                              : "Raw pixels in [0, 1]";
}

Embedded embed_images(nn::Module& encoder, const datasets::Images& images, const Shape& shape,
                      const datasets::PixelStatistics& statistics, Device device,
                      const std::function<void(std::int64_t)>& progress) {
  const std::int64_t width =
      embed(encoder, zeros({0, shape[1], shape[2], shape[3]}, {DType::u8, device}), statistics)
          .shape()[1];
  const Array features = Array::empty({images.size(), width}, DType::f32, device);
  std::vector<std::int64_t> samples;
  std::vector<datasets::Unreadable> unreadable;
  datasets::centre_crops(images, crops_for(shape), [&](const datasets::Crops& crops) {
    const std::int64_t first = std::ssize(samples);
    for (const std::int64_t sample : crops.samples.to_vector<std::int64_t>())
      samples.push_back(sample);
    copy_into(array_of(embed(encoder, crops.pixels.to(device), statistics)),
              features.slice(0, first, std::ssize(samples)));
    unreadable.insert(unreadable.end(), crops.skipped.begin(), crops.skipped.end());
    if (progress) progress(std::ssize(samples) + std::ssize(unreadable));
  });
  return {constant(features.slice(0, 0, std::ssize(samples))), tensor(samples), unreadable};
}

double Scoring::knn(const nn::Sequential& encoder) const {
  const auto [train, test] =
      embedded(*this, encoder.clone(), shape, {settings.mean, settings.deviation});
  return knn_accuracy(train, test, {}, group);
}

std::vector<Score> Scoring::table(const nn::Sequential& encoder, bool baselines) const {
  const dist::Patience patience(group);
  const auto say = [&](const std::string& line) {
    if (group.rank() == 0) fmt::print("{}\n", line);
    std::fflush(stdout);
  };
  if (const std::int64_t count = data.fit.images.size(); count < KnnOptions().k)
    say(fmt::format("kNN uses k = {}, since there are no more training images.", count));
  say(fmt::format("\n{:<24}{:>8}{:>15}{:>13}",
                  data.is_held_out ? "Held-out accuracy, %" : "Test accuracy, %", "kNN",
                  "Linear probe", "Few labels"));

  std::vector<Score> scores;
  const auto score = [&](const char* key, const std::pair<Labelled, Labelled>& rows) {
    const auto& [train, test] = rows;
    const Score& last = scores.emplace_back(Score{key, knn_accuracy(train, test, {}, group),
                                                  linear_probe_accuracy(train, test, {}, group),
                                                  few_label_accuracy(train, test, {}, group)});
    say(fmt::format("{:<24}{:>8.2f}{:>15.2f}{:>13.2f}", last.title(), 100 * last.knn,
                    100 * last.linear, 100 * last.few_label));
  };
  const datasets::PixelStatistics statistics{settings.mean, settings.deviation};
  score("trained", embedded(*this, encoder.clone(), shape, statistics));
  if (!baselines) return scores;
  nn::Sequential untrained = initial_encoder(settings, shape);
  untrained.to(device);
  score("untrained", embedded(*this, calibrated(untrained, data.train.images, shape, statistics),
                              shape, statistics));
  // At a photograph's size, raw pixels would not fit in memory.
  const Shape small = settings.size > 32 ? Shape{shape[0], shape[1], 32, 32} : shape;
  score("pixels", embedded(*this, nn::Sequential{nn::Flatten()}, small, {}));
  return scores;
}

}  // namespace weft::training
