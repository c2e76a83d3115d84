#include "training/eval/scores.h"

#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>
#include <weft/nn/layers.h>

#include "autograd/engine/context.h"
#include "dist/collectives/long_timeout.h"
#include "io/text.h"
#include "tensor/fail.h"
#include "training/eval/inference.h"
#include "training/model/build_model.h"
#include "training/model/encoders.h"
#include "training/model/layouts.h"
#include "training/model/weights.h"
#include "training/run/progress.h"

namespace weft::training {
namespace {

/// The features of this rank's share of the images to fit to, and of the test images.
std::pair<Labelled, Labelled> embedded(const Scorer& scorer, nn::Sequential model,
                                       const Shape& shape,
                                       const datasets::PixelStatistics& statistics) {
  model.to(DType::f32);
  model.to(scorer.device);
  const bool is_raw = model.parameters().empty();
  const datasets::Resizing resizing =
      is_raw ? datasets::Resizing() : resizing_in(scorer.settings.options);
  const auto of = [&](const datasets::Part& part) {
    const auto [begin, end] = scorer.group.share(part.images.size());
    const datasets::Images own =
        part.images.select(slice(arange(end), 0, begin, end).to_vector<std::int64_t>());
    const Embedded found = embed_images(model, own, shape, statistics, scorer.device, {}, resizing);
    scorer.unreadable.add(own, found.unreadable);
    const Tensor missing = tensor<std::int64_t>({std::ssize(found.unreadable)});
    scorer.unreadable.check_few(dist::all_reduce(missing, scorer.group).item<std::int64_t>(),
                                part.images.size());
    return Labelled{found.features,
                    index_select(slice(part.labels, 0, begin, end), 0, found.samples)};
  };
  return {of(scorer.data.fit), of(scorer.data.test)};
}

/// At a photograph's size raw pixels would not fit in memory, nor would their classifier for
/// thousands of classes.
Shape raw_pixel_shape(const Scorer& scorer) {
  constexpr std::int64_t most_weights = 1 << 23;
  Shape shape = scorer.shape;
  if (scorer.settings.size > 32) shape[2] = shape[3] = 32;
  const std::int64_t classes = max(scorer.data.fit.labels).item<std::int64_t>() + 1;
  while (shape[1] * shape[2] * shape[3] * classes > most_weights &&
         std::min(shape[2], shape[3]) > 1)
    shape = {shape[0], shape[1], shape[2] / 2, shape[3] / 2};
  return shape;
}

/// Returns nothing unless every rank can still read the weights, and they have not changed.
std::optional<nn::Sequential> starting_encoder(const std::string& path,
                                               const std::string& fingerprint,
                                               const Scorer& scorer) {
  if (path.empty()) return std::nullopt;
  std::optional<nn::Sequential> encoder;
  try {
    const SeedScope seed(0);
    Settings settings = scorer.settings;
    settings.init = path;
    Plan plan(settings, scorer.shape);
    if (fingerprint.empty() || fingerprint == WeightsSource(path).fingerprint())
      encoder = make_encoder(plan).network;
  } catch (const InputError&) {  // the table reports it
  }
  const Tensor is_missing = tensor<std::int64_t>({encoder ? 0 : 1});
  if (dist::all_reduce(is_missing, scorer.group).item<std::int64_t>() > 0) encoder.reset();
  return encoder;
}

}  // namespace

const char* Score::title() const {
  return key == "trained"     ? "Trained encoder"
         : key == "initial"   ? "Starting weights"
         : key == "untrained" ? "Untrained encoder"
                              : "Raw pixels in [0, 1]";
}

std::optional<double> Scorer::knn(const nn::Sequential& encoder) const try {
  const auto [train, test] =
      embedded(*this, encoder.clone(), shape, {settings.mean, settings.deviation});
  return knn_accuracy(train, test, {}, group);
} catch (const TooManyUnreadable&) {
  return std::nullopt;
}

void Scorer::table(const nn::Sequential& encoder, bool baselines, const std::string& init,
                   const std::string& init_fingerprint, std::vector<Score>& scores) const {
  const dist::LongTimeout timeout(group);
  const auto print = [&](const std::string& line) {
    if (group.rank() == 0) put(stdout, "{}\n", line);
  };
  if (const std::int64_t count = data.fit.images.size(); count < KnnOptions().k)
    print(fmt::format("kNN uses k = {}, since there are no more training images.", count));
  print(fmt::format("\nThe classifiers are fitted to {}, and scored on {}.",
                    io::counted(data.fit.images.size(), "image"), data.test.images.size()));
  print(fmt::format("{:<24}{:>8}{:>15}{:>13}",
                    data.is_held_out ? "Held-out accuracy, %" : "Test accuracy, %", "kNN",
                    "Linear probe", "Few labels"));

  const auto score = [&](const char* key, const std::pair<Labelled, Labelled>& rows) {
    const auto& [train, test] = rows;
    Score last{key, 0, 0, 0};
    release_cached_memory(device);  // each score needs blocks of other sizes
    last.knn = knn_accuracy(train, test, {}, group);
    release_cached_memory(device);
    last.linear = linear_probe_accuracy(train, test, {}, group);
    last.few_label = few_label_accuracy(train, test, {}, group);
    release_cached_memory(device);
    scores.push_back(last);
    print(fmt::format("{:<24}{:>8.2f}{:>15.2f}{:>13.2f}", last.title(), 100 * last.knn,
                      100 * last.linear, 100 * last.few_label));
  };
  const datasets::PixelStatistics statistics{settings.mean, settings.deviation};
  score("trained", embedded(*this, encoder.clone(), shape, statistics));
  if (!baselines) return;
  const std::optional<nn::Sequential> initial = starting_encoder(init, init_fingerprint, *this);
  if (initial) score("initial", embedded(*this, initial->clone(), shape, statistics));
  if (!initial && !init.empty())
    print(fmt::format("(The starting weights in {} have changed, or cannot be read.)",
                      io::printable(init)));
  nn::Sequential untrained = initial_encoder(settings, shape);
  untrained.to(device);
  score("untrained",
        embedded(*this, with_recomputed_statistics(untrained, data.train.images, shape, statistics),
                 shape, statistics));
  release_cached_memory(device);
  score("pixels", embedded(*this, nn::Sequential{nn::Flatten()}, raw_pixel_shape(*this), {}));
  if (initial && scores[0].knn < scores[1].knn)
    print("Warning: by kNN, the trained encoder is worse than the weights that it started from.");
}

}  // namespace weft::training
