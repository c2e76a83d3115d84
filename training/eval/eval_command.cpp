// `weft eval`.
#include "io/text.h"
#include "tensor/fail.h"
#include "training/model/build_model.h"
#include "training/model/encoders.h"
#include "training/model/weights.h"
#include "training/run/run_folder.h"

namespace weft::training {
namespace {

/// Each flag that is given replaces the run's own. The run's column names apply only to its file.
RunOptions with_labels(RunOptions run, const datasets::LabelOptions& given) {
  datasets::LabelOptions& labels = run.labels;
  if (!given.file.empty()) labels = {.file = given.file, .test_split = labels.test_split};
  if (!given.label_column.empty()) labels.label_column = given.label_column;
  if (!given.split_column.empty()) labels.split_column = given.split_column;
  if (!given.test_split.empty()) labels.test_split = given.test_split;
  return run;
}

}  // namespace

void evaluate(const std::filesystem::path& folder, const EvaluationOptions& options,
              const dist::Group& group) {
  const Summary run = trained_run(folder);
  const Settings& settings = run.options.settings;
  const WeightsSource source(folder);
  const Weights weights(source);
  const bool is_own = options.data.empty();
  const RunOptions wanted = is_own ? with_labels(run.options, options.labels)
                                   : RunOptions{.data = options.data, .labels = options.labels};
  const std::string& name = wanted.data;
  const RunData data(wanted, true,
                     range_choice(wanted.value_range, run.options.value_range, run.rounds_to_bytes),
                     run.held_out);
  if (is_own && run.options.hold_out > 0 && run.held_out.empty() &&
      data.fingerprint() != run.fingerprint) {
    fail<InputError>(
        "the images of {} have changed since the run, so its held-out images are unknown; "
        "restore them, or give --data with test images that it has not seen",
        io::printable(name));
  }
  if (!data.has_labels())
    fail<InputError>(
        "the data {} has no labels to score; give --data with a folder for each class, or a label "
        "file",
        name);
  if (const Tensor& pixels = data.train.images.pixels(); pixels.defined() && !settings.size) {
    const Shape& shape = pixels.shape();
    if (Shape{run.images[0], shape[1], shape[2], shape[3]} != run.images || shape[0] < 2)
      fail<InputError>("--data {} has images of shape {}; give at least two like the run's, {}",
                       name, shape, run.images);
  }

  nn::Sequential encoder = initial_encoder(settings, run.images);
  weights.load_into(stored_module(encoder), settings.model);
  if (group.rank() == 0) {
    fmt::print("Evaluating {} on {}\n", source.path().string(), io::printable(name));
    for (const std::string& note : data.notes) fmt::print("Note: {}\n", note);
  }
  UnreadableImages unreadable;
  const Device device = options.device ? *options.device : group.device();
  std::vector<Score> scores;
  Scorer{data, settings, run.images, device, group, unreadable}.table(
      encoder, options.baselines, settings.init, run.init_fingerprint, scores);
  const std::vector<std::string> warnings = unreadable.share(group);
  if (group.rank() > 0) return;
  for (const std::string& warning : warnings) fmt::print(stderr, "weft: {}\n", warning);
  if (!unreadable.known.empty())
    fmt::print("Skipped {} that could not be read\n",
               io::counted(std::ssize(unreadable.known), "image"));
}

}  // namespace weft::training
