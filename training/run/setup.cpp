#include "training/run/setup.h"

#include "tensor/fail.h"
#include "training/eval/weights_source.h"
#include "training/loop/recipe.h"
#include "training/run/resumption.h"
#include "training/run/run_folder.h"

namespace weft::training {
namespace {

namespace fs = std::filesystem;

datasets::RangeChoice range_for(const RunOptions& options, const std::optional<Summary>& run) {
  const std::vector<double>& given = options.value_range;
  if (run)
    return range_choice(given.empty() ? run->options.value_range : given, {}, run->rounds_to_bytes);
  const std::string& init = options.settings.init;
  const EncoderInfo info =
      init.empty() ? EncoderInfo() : WeightsSource(init).info().value_or(EncoderInfo());
  return range_choice(given, info.value_range, info.rounds_to_bytes);
}

RunData data_for(const RunOptions& options) {
  if (options.knn_every < 0)
    fail<InputError>("--knn-every is {}; give 1 or more", options.knn_every);
  if (options.checkpoint_every < 0)
    fail<InputError>("--checkpoint-every is {}; give 1 or more", options.checkpoint_every);
  if (options.keep_checkpoints < 1)
    fail<InputError>("--keep-checkpoints is {}; give 1 or more", options.keep_checkpoints);
  const bool needs_labels = options.evaluate || options.knn_every > 0;
  const std::optional<Summary> run = options.resume ? stored_summary(options.out) : std::nullopt;
  RunData data(options, needs_labels, range_for(options, run), run.value_or(Summary()).held_out);
  if (needs_labels && !data.has_labels())
    data.notes.emplace_back("There are no labels, so evaluation is skipped.");
  return data;
}

}  // namespace

std::string from_root(const std::string& path) {
  return path.empty() || path == "fashion-mnist" ? path : fs::absolute(path).string();
}

Setup::Setup(RunOptions given, std::optional<int> ranks)
    : options(std::move(given)), data(data_for(options)), settings(options.settings) {
  const std::optional<Summary> run = options.resume ? stored_summary(options.out) : std::nullopt;
  if (run && options.value_range.empty()) options.value_range = run->options.value_range;
  if (run) settings = settings_to_resume(*run, options, data, ranks);
  options.value_range = data.value_range;
  if ((run ? options.extend : options.fit_batch) && data.train.images.size() >= 2)
    options.settings.batch = settings.batch = std::min(settings.batch, data.train.images.size());
  if (!run) {
    if (!settings.init.empty()) init_fingerprint = WeightsSource(settings.init).fingerprint();
    return;
  }
  init_fingerprint = run->init_fingerprint;
  const std::string& init = run->options.settings.init;
  if (settings.init.empty()) options.settings.init = settings.init = init;
  const std::int64_t steps = steps_of(settings, data.train.images.size());
  is_finished = run->status == "finished" && (!options.extend || steps == run->steps_done);
  if (options.extend && steps < run->steps_done)
    fail<InputError>("the run has taken {} steps, and would now end after {}; give more --{}",
                     run->steps_done, steps, settings.steps ? "steps" : "epochs");
  if (is_finished && data.fingerprint() != run->fingerprint && options.extend)
    fail<InputError>(
        "the run has taken all its {} steps; to go on with other images, give more --{}", steps,
        settings.steps ? "steps" : "epochs");
  if (!io::checkpoint_steps(options.out / checkpoints_folder).empty()) {
    if (from_root(settings.init) != init)
      data.notes.emplace_back("The weights come from the checkpoint, and not from --init.");
    options.settings.init = init;
    settings.init.clear();  // that file may be gone by now
  } else if (!is_finished && fs::exists(options.out / encoder_file)) {
    fail<InputError>(
        "{} has its encoder, and no checkpoint to resume from; score it with `weft eval`",
        options.out.string());
  } else if (!is_finished && !settings.init.empty()) {
    init_fingerprint = WeightsSource(settings.init).fingerprint();  // the run starts again
  }
}

std::vector<datasets::Views> Setup::checked_views() const {
  Settings alone = settled(settings, data.train.images);
  alone.parallel = "replicate";
  return start_of(alone, shape_of(alone, data.train.images), Device::cpu()).method->views;
}

}  // namespace weft::training
