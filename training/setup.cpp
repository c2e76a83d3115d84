#include "training/setup.h"

#include "tensor/fail.h"
#include "training/recipe.h"
#include "training/resumption.h"
#include "training/run_folder.h"

namespace weft::training {
namespace {

namespace fs = std::filesystem;

RunData data_for(const RunOptions& options) {
  if (options.knn_every < 0)
    fail<InputError>("--knn-every is {}; give 1 or more", options.knn_every);
  if (options.checkpoint_every < 0)
    fail<InputError>("--checkpoint-every is {}; give 1 or more", options.checkpoint_every);
  if (options.keep_checkpoints < 1)
    fail<InputError>("--keep-checkpoints is {}; give 1 or more", options.keep_checkpoints);
  const bool needs_labels = options.evaluate || options.knn_every > 0;
  RunData data(options.data, needs_labels, options.hold_out);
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
  if (!run) return;
  settings = settings_to_resume(*run, options, data, ranks);
  const std::string& init = run->options.settings.init;
  if (settings.init.empty()) options.settings.init = settings.init = init;
  is_finished = run->status == "finished";
  if (!io::checkpoint_steps(options.out / checkpoints_folder).empty()) {
    if (from_root(settings.init) != init)
      data.notes.emplace_back("The weights come from the checkpoint, and not from --init.");
    options.settings.init = init;
    settings.init.clear();  // that file may be gone by now
  } else if (!is_finished && fs::exists(options.out / encoder_file)) {
    fail<InputError>(
        "{} has its encoder, and no checkpoint to resume from; score it with `weft eval`",
        options.out.string());
  }
}

std::vector<datasets::Views> Setup::checked_views() const {
  Settings alone = settled(settings, data.train.images);
  alone.parallel = "replicate";
  return start_of(alone, shape_of(alone, data.train.images), Device::cpu()).method->views;
}

}  // namespace weft::training
