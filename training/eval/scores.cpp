#include "training/eval/scores.h"

#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>
#include <weft/nn/layers.h>

#include <cmath>

#include "autograd/engine/context.h"
#include "dist/collectives/long_timeout.h"
#include "io/text.h"
#include "tensor/fail.h"
#include "training/eval/confusion.h"
#include "training/eval/inference.h"
#include "training/model/build_model.h"
#include "training/model/encoders.h"
#include "training/model/layouts.h"
#include "training/model/weights.h"
#include "training/run/progress.h"

namespace weft::training {
namespace {

KnnOptions knn_options(const Settings& settings) {
  const auto& given = settings.options;
  KnnOptions knn;
  if (given.contains("knn_neighbours")) knn.k = std::llround(given.at("knn_neighbours"));
  if (given.contains("knn_temperature")) knn.temperature = given.at("knn_temperature");
  return knn;
}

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

Score score_of(const std::string& key, const std::string& name, const Labelled& train,
               const Labelled& test, const std::vector<std::string>& classes,
               const dist::Group& group, KnnOptions knn) {
  const Device device = train.features.device();
  Score score{key, name};
  release_cached_memory(device);  // each score needs blocks of other sizes
  score.knn = knn_accuracy(train, test, knn, group);
  release_cached_memory(device);
  score.confusion =
      confusion_of(test.labels, linear_probe_predictions(train, test, {}, group), classes, group);
  score.linear = score.confusion.accuracy();
  score.few_label = few_label_accuracy(train, test, {}, group);
  release_cached_memory(device);
  return score;
}

std::string describe_split(const RunData& data) {
  return fmt::format("The classifiers are fitted to {}, and scored on {}.",
                     io::counted(data.fit.images.size(), "image"), data.test.images.size());
}

std::string score_header(const RunData& data, std::size_t width) {
  return fmt::format("{:<{}}{:>8}{:>15}{:>13}",
                     data.is_held_out ? "Held-out accuracy, %" : "Test accuracy, %", width, "kNN",
                     "Linear probe", "Few labels");
}

std::string score_row(const Score& score, std::size_t width) {
  return fmt::format("{:<{}}{:>8.2f}{:>15.2f}{:>13.2f}", score.name, width, 100 * score.knn,
                     100 * score.linear, 100 * score.few_label);
}

std::string scores_by_class(const std::vector<Score>& scores) {
  const Confusion& first = scores.front().confusion;
  if (scores.size() == 1)
    return fmt::format("\nThe linear probe's balanced accuracy is {:.2f}%. By class:\n{}",
                       100 * first.balanced_accuracy(), class_table(first));
  const std::vector<std::int64_t> shown = classes_to_show(first, 20);
  std::size_t width = 24;
  for (const std::int64_t label : shown)
    width = std::max(width, io::excerpt(first.classes[label].name).size());
  std::string text = fmt::format("\n{:<{}}  Images", "Linear probe by class, %", width);
  for (const Score& score : scores) text += fmt::format("  {:>6}", score.name);
  const auto add_row = [&](const std::string& name, std::int64_t images, const auto& accuracy) {
    text += fmt::format("\n{:<{}}{:>8}", name, width, images);
    for (const Score& score : scores)
      text += fmt::format("  {:>{}.2f}", 100 * accuracy(score.confusion),
                          std::max<std::size_t>(score.name.size(), 6));
  };
  for (const std::int64_t label : shown)
    add_row(io::excerpt(first.classes[label].name), first.classes[label].images,
            [&](const Confusion& confusion) { return confusion.classes.at(label).accuracy(); });
  add_row("Balanced accuracy", first.images(), std::mem_fn(&Confusion::balanced_accuracy));
  if (std::ranges::count_if(first.classes, &ClassScore::images) > std::ssize(shown))
    text += fmt::format("\nThese are the first model's {} least accurate classes.", shown.size());
  return text + "\n";
}

std::optional<double> Scorer::knn(const nn::Sequential& encoder) const try {
  const auto [train, test] =
      embedded(*this, encoder.clone(), shape, {settings.mean, settings.deviation});
  return knn_accuracy(train, test, knn_options(settings), group);
} catch (const TooManyUnreadable&) {
  return std::nullopt;
}

void Scorer::table(const nn::Sequential& encoder, bool baselines, const std::string& init,
                   const std::string& init_fingerprint, std::vector<Score>& scores) const {
  const dist::LongTimeout timeout(group);
  const auto print = [&](const std::string& line) {
    if (group.rank() == 0) put(out, "{}\n", line);
  };
  if (const std::int64_t count = data.fit.images.size(); count < knn_options(settings).k)
    print(fmt::format("kNN uses k = {}, since there are no more training images.", count));
  print("\n" + describe_split(data));

  const auto score = [&](const char* key, const char* name,
                         const std::pair<Labelled, Labelled>& rows) {
    scores.push_back(
        score_of(key, name, rows.first, rows.second, data.classes, group, knn_options(settings)));
    if (scores.size() == 1 && shows_classes) print(scores_by_class(scores));
    if (scores.size() == 1) print(score_header(data));
    print(score_row(scores.back()));
  };
  const datasets::PixelStatistics statistics{settings.mean, settings.deviation};
  score("trained", "Trained encoder", embedded(*this, encoder.clone(), shape, statistics));
  if (!baselines) return;
  const std::optional<nn::Sequential> initial = starting_encoder(init, init_fingerprint, *this);
  if (initial)
    score("initial", "Starting weights", embedded(*this, initial->clone(), shape, statistics));
  if (!initial && !init.empty())
    print(fmt::format("(The starting weights in {} have changed, or cannot be read.)",
                      io::printable(init)));
  nn::Sequential untrained = initial_encoder(settings, shape);
  untrained.to(device);
  score("untrained", "Untrained encoder",
        embedded(*this, with_recomputed_statistics(untrained, data.train.images, shape, statistics),
                 shape, statistics));
  release_cached_memory(device);
  score("pixels", "Raw pixels in [0, 1]",
        embedded(*this, nn::Sequential{nn::Flatten()}, raw_pixel_shape(*this), {}));
  if (initial && scores[0].knn < scores[1].knn)
    print("Warning: by kNN, the trained encoder is worse than the weights that it started from.");
}

}  // namespace weft::training
