#include "training/eval/scores.h"

#include <fmt/format.h>
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>
#include <weft/nn/layers.h>

#include "autograd/engine/tape.h"
#include "autograd/random/seed_scope.h"
#include "dist/collectives/long_timeout.h"
#include "io/text.h"
#include "tensor/compute.h"
#include "tensor/fail.h"
#include "training/eval/weights_source.h"
#include "training/loop/encoders.h"
#include "training/loop/recipe.h"
#include "training/run/progress.h"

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
    const Tensor missing = tensor<std::int64_t>({std::ssize(found.unreadable)});
    scoring.unreadable.check_few(dist::all_reduce(missing, scoring.group).item<std::int64_t>(),
                                 part.images.size());
    return Labelled{found.features,
                    index_select(slice(part.labels, 0, begin, end), 0, found.samples)};
  };
  return {of(scoring.data.fit), of(scoring.data.test)};
}

/// At a photograph's size raw pixels would not fit in memory, nor would their classifier for
/// thousands of classes.
Shape raw_pixel_shape(const Scoring& scoring) {
  constexpr std::int64_t most_weights = 1 << 23;
  Shape shape = scoring.shape;
  if (scoring.settings.size > 32) shape[2] = shape[3] = 32;
  const std::int64_t classes = max(scoring.data.fit.labels).item<std::int64_t>() + 1;
  while (shape[1] * shape[2] * shape[3] * classes > most_weights &&
         std::min(shape[2], shape[3]) > 1)
    shape = {shape[0], shape[1], shape[2] / 2, shape[3] / 2};
  return shape;
}

/// Nothing unless every rank can still read the weights, and they have not been replaced.
std::optional<nn::Sequential> starting_encoder(const StartingWeights& weights,
                                               const Scoring& scoring) {
  if (weights.path.empty()) return std::nullopt;
  std::optional<nn::Sequential> encoder;
  try {
    const SeedScope seed(0);
    Settings settings = scoring.settings;
    settings.init = weights.path;
    Plan plan(settings, scoring.shape);
    if (weights.fingerprint.empty() ||
        weights.fingerprint == WeightsSource(weights.path).fingerprint())
      encoder = make_encoder(plan).network;
  } catch (const InputError&) {  // the table says so
  }
  const Tensor lacks = tensor<std::int64_t>({encoder ? 0 : 1});
  if (dist::all_reduce(lacks, scoring.group).item<std::int64_t>() > 0) encoder.reset();
  return encoder;
}

}  // namespace

const char* Score::title() const {
  return key == "trained"     ? "Trained encoder"
         : key == "initial"   ? "Starting weights"
         : key == "untrained" ? "Untrained encoder"
                              : "Raw pixels in [0, 1]";
}

Embedded embed_images(nn::Module& encoder, const datasets::Images& images, const Shape& shape,
                      const datasets::PixelStatistics& statistics, Device device,
                      const std::function<void(std::int64_t)>& progress) {
  if (const std::int64_t given = images.channels();
      given != shape[1] && given != 1 && !(given == 3 && shape[1] == 1))
    fail<InputError>("the images have {} channels, and the encoder takes {}", given, shape[1]);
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

std::optional<double> Scoring::knn(const nn::Sequential& encoder) const try {
  const auto [train, test] =
      embedded(*this, encoder.clone(), shape, {settings.mean, settings.deviation});
  return knn_accuracy(train, test, {}, group);
} catch (const TooManyUnreadable&) {
  return std::nullopt;
}

void Scoring::table(const nn::Sequential& encoder, bool baselines, const StartingWeights& init,
                    std::vector<Score>& scores) const {
  const dist::LongTimeout patience(group);
  const auto say = [&](const std::string& line) {
    if (group.rank() == 0) put(stdout, "{}\n", line);
    std::fflush(stdout);
  };
  if (const std::int64_t count = data.fit.images.size(); count < KnnOptions().k)
    say(fmt::format("kNN uses k = {}, since there are no more training images.", count));
  say(fmt::format("\nThe classifiers are fitted to {}, and scored on {}.",
                  io::counted(data.fit.images.size(), "image"), data.test.images.size()));
  say(fmt::format("{:<24}{:>8}{:>15}{:>13}",
                  data.is_held_out ? "Held-out accuracy, %" : "Test accuracy, %", "kNN",
                  "Linear probe", "Few labels"));

  const auto score = [&](const char* key, const std::pair<Labelled, Labelled>& rows) {
    const auto& [train, test] = rows;
    Score last{key, 0, 0, 0};
    release_cached_memory(device);  // no part can use the blocks of the one before it
    last.knn = knn_accuracy(train, test, {}, group);
    release_cached_memory(device);
    last.linear = linear_probe_accuracy(train, test, {}, group);
    last.few_label = few_label_accuracy(train, test, {}, group);
    release_cached_memory(device);
    scores.push_back(last);
    say(fmt::format("{:<24}{:>8.2f}{:>15.2f}{:>13.2f}", last.title(), 100 * last.knn,
                    100 * last.linear, 100 * last.few_label));
  };
  const datasets::PixelStatistics statistics{settings.mean, settings.deviation};
  score("trained", embedded(*this, encoder.clone(), shape, statistics));
  if (!baselines) return;
  const std::optional<nn::Sequential> initial = starting_encoder(init, *this);
  if (initial) score("initial", embedded(*this, initial->clone(), shape, statistics));
  if (!initial && !init.path.empty())
    say(fmt::format("(The starting weights in {} have changed, or cannot be read.)",
                    io::printable(init.path)));
  nn::Sequential untrained = initial_encoder(settings, shape);
  untrained.to(device);
  score("untrained", embedded(*this, calibrated(untrained, data.train.images, shape, statistics),
                              shape, statistics));
  release_cached_memory(device);
  score("pixels", embedded(*this, nn::Sequential{nn::Flatten()}, raw_pixel_shape(*this), {}));
  if (initial && scores[0].knn < scores[1].knn)
    say("Warning: by kNN, the trained encoder is worse than the weights that it started from.");
}

}  // namespace weft::training
