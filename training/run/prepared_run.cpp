#include "training/run/prepared_run.h"

#include <weft/tensor/threads.h>

#include "tensor/fail.h"
#include "training/loop/frozen_teacher.h"
#include "training/loop/resolve_settings.h"
#include "training/model/build_model.h"
#include "training/model/weights.h"
#include "training/run/photo_defaults.h"
#include "training/run/run_folder.h"
#include "training/run/settings_table.h"

namespace weft::training {
namespace {

namespace fs = std::filesystem;

/// A data set's or a file's name, in a form that is valid from any working directory.
std::string absolute_name(const std::string& path) {
  const bool is_name = path.empty() || path == "fashion-mnist" || path.starts_with("hf://");
  return is_name ? path : fs::absolute(path).string();
}

datasets::RangeChoice range_for(const RunOptions& options, const std::optional<Summary>& run) {
  const std::vector<double>& given = options.value_range;
  if (run)
    return range_choice(given.empty() ? run->options.value_range : given, {}, run->rounds_to_bytes);
  const std::string& init = options.settings.init;
  const EncoderInfo info =
      init.empty() ? EncoderInfo() : WeightsSource(init).info().value_or(EncoderInfo());
  if (const std::string& teacher = options.settings.teacher; init.empty() && !teacher.empty())
    return range_choice(given, teacher_info(teacher).value_range, false);
  return range_choice(given, info.value_range, info.rounds_to_bytes);
}

RunData data_for(const RunOptions& options, const std::optional<Summary>& run) {
  check_against_table({.knn_every = options.knn_every,
                       .checkpoint_every = options.checkpoint_every,
                       .keep_checkpoints = options.keep_checkpoints});
  if (!run) check_teacher_settings(options.settings);
  const bool needs_labels = options.evaluate || options.knn_every > 0 || options.keep_best;
  RunData data(options, needs_labels, range_for(options, run), run.value_or(Summary()).held_out);
  check_keep_best(options, data);
  if (needs_labels && !data.has_labels())
    data.notes.emplace_back("There are no labels, so evaluation is skipped.");
  return data;
}

std::string shown(const std::string& flag, const std::string& value) {
  return value.empty() ? "no --" + flag
                       : fmt::format("--{}{}{}", flag, flag.starts_with("set ") ? "=" : " ", value);
}

/// Returns the settings to resume with. Throws an `InputError` with the old and the new values, if
/// they or the images would change what the run computes. `ranks` is empty if it is not known yet.
Settings settings_to_resume(const Summary& run, const RunOptions& options, const RunData& data,
                            std::optional<int> ranks) {
  const Settings& before = run.options.settings;
  Summary now{options, {}};
  now.ranks = ranks.value_or(run.ranks);
  Settings& settings = now.options.settings;
  if ((before.parallel == "diloco") != (settings.parallel == "diloco")) {
    fail<InputError>(
        "cannot resume {}: it ran with --parallel {}, and {} is a different algorithm; keep to "
        "that, or start a new run, with --init for its weights",
        options.out.string(), before.parallel, settings.parallel);
  }

  // The number of ranks decides where micro-batches begin and end.
  std::map<std::string, OnResume> rules{
      {"ranks", before.micro_batch ? OnResume::chunking : OnResume::any},
      {"threads", OnResume::any}};
  RunOptions stored = run.options;
  const std::vector<Setting> stored_rows = stored_settings(stored);
  for (Setting& row : stored_settings(now.options)) {
    const auto inherit = [&]<class T>(T* field) {
      if (*field == T())
        *field = *std::get<T*>(std::ranges::find(stored_rows, row.key, &Setting::key)->field);
    };
    if (row.on_resume == OnResume::inherited) std::visit(inherit, row.field);
    std::ranges::replace(row.key, '_', '-');
    rules[row.key] = row.on_resume;
  }
  settings.options.insert(before.options.begin(), before.options.end());

  const auto stored_flags = flags_of(run);
  std::map<std::string, std::string> was(stored_flags.begin(), stored_flags.end());
  std::vector<std::string> had;
  std::vector<std::string> has;
  bool can_extend = true;
  for (const auto& [flag, value] : flags_of(now)) {
    const OnResume rule = rules.at(flag.starts_with("set ") ? "options" : flag);
    const bool may_change = rule == OnResume::any || (rule == OnResume::length && options.extend) ||
                            (rule == OnResume::chunking && before.batch_norm == "global");
    if (may_change || was[flag] == value) continue;
    can_extend &= rule == OnResume::length;
    had.push_back(shown(flag, was[flag]));
    has.push_back(shown(flag, value));
  }
  const std::string found = data.fingerprint();
  if (had.empty() && found != run.fingerprint) {
    // Without the list of held-out files, images that the run trained on could now be held out.
    can_extend = options.hold_out == 0 || !run.held_out.empty();
    if (options.extend && can_extend) return settings;
    const std::int64_t count = data.train.images.size();
    had.push_back(
        fmt::format("the {} images of {} ({})", run.images[0], run.options.data, run.fingerprint));
    has.push_back(fmt::format("the {} of {} ({}){}", count, options.data, found,
                              count == run.images[0] ? ", whose names or contents differ" : ""));
  }
  if (had.empty()) return settings;
  fail<InputError>(
      "cannot resume {}: it ran with {}, and would resume with {}; keep to those, or {}",
      options.out.string(), fmt::join(had, ", "), fmt::join(has, ", "),
      can_extend ? "add --extend, which keeps its heads and its optimizer's state"
                 : "start a new run, with --init for its weights");
}

}  // namespace

PreparedRun::PreparedRun(RunOptions given, std::optional<int> ranks)
    : stored(given.resume ? stored_summary(given.out) : std::nullopt),
      options(std::move(given)),
      data(data_for(options, stored)) {
  choose_automatic_settings();
  settings = options.settings;
  if (stored && options.value_range.empty()) options.value_range = stored->options.value_range;
  if (stored) settings = settings_to_resume(*stored, options, data, ranks);
  options.value_range = data.value_range;
  const bool fits_batch = stored ? options.extend : options.automatic.contains("batch");
  if (fits_batch && data.train.images.size() >= 2)
    options.settings.batch = settings.batch = std::min(settings.batch, data.train.images.size());
  if (stored) {
    prepare_to_resume();
  } else if (!settings.init.empty()) {
    init_fingerprint = WeightsSource(settings.init).fingerprint();
  }
  if (!is_finished) prepare_teacher();
}

void PreparedRun::choose_automatic_settings() {
  for (const std::string& key : options.automatic) {
    if (std::ranges::count(automatic_keys, key) == 0)
      fail<InputError>("RunOptions: '{}' cannot be automatic; use {}", key,
                       fmt::join(automatic_keys, ", "));
  }
  if (!stored) {
    const std::string note =
        choose_photo_defaults(options.settings, options.automatic, data.train.images);
    if (!note.empty()) data.notes.insert(data.notes.begin(), note);
    return;
  }
  const std::vector<Setting> stored_rows = stored_settings(stored->options);
  for (const Setting& row : stored_settings(options)) {
    const auto inherit = [&]<class T>(T* field) {
      *field = *std::get<T*>(std::ranges::find(stored_rows, row.key, &Setting::key)->field);
    };
    if (options.automatic.contains(row.key)) std::visit(inherit, row.field);
  }
}

void PreparedRun::prepare_teacher() {
  if (stored && settings.teacher.empty()) settings.teacher = stored->options.settings.teacher;
  if (settings.teacher.empty()) return;
  check_teacher_settings(settings);
  teacher_fingerprint = training::teacher_fingerprint(settings.teacher);
  if (stored && teacher_fingerprint != stored->teacher_fingerprint) {
    fail<InputError>(
        "cannot resume {}: it ran with the teacher {} ({}), and would resume with {} ({}); give "
        "the former as --teacher, or start a new run, with --init for its weights",
        options.out.string(), stored->options.settings.teacher, stored->teacher_fingerprint,
        settings.teacher, teacher_fingerprint);
  }
  // A few epochs of a few hundred images would end before the student has learned anything.
  constexpr std::int64_t fewest_steps = 500;
  const std::int64_t per_epoch =
      data.train.images.size() / std::max<std::int64_t>(settings.batch, 1);
  if (!stored && options.automatic.contains("epochs") && per_epoch > 0)
    settings.epochs = std::max(settings.epochs, (fewest_steps + per_epoch - 1) / per_epoch);
}

void PreparedRun::prepare_to_resume() {
  init_fingerprint = stored->init_fingerprint;
  const std::string& init = stored->options.settings.init;
  if (settings.init.empty()) options.settings.init = settings.init = init;
  const std::int64_t steps = total_steps(settings, data.train.images.size());
  const char* length_flag = settings.steps ? "--steps" : "--epochs";
  is_finished = stored->status == "finished" && (!options.extend || steps == stored->steps_done);
  if (options.extend && steps < stored->steps_done)
    fail<InputError>("the run has taken {} steps, and would now end after {}; give more {}",
                     stored->steps_done, steps, length_flag);
  if (is_finished && options.extend && data.fingerprint() != stored->fingerprint)
    fail<InputError>(
        "the run has taken all its {} steps; to continue on other images, give more {}", steps,
        length_flag);
  if (!io::checkpoint_steps(options.out / checkpoints_folder).empty()) {
    if (absolute_name(settings.init) != init)
      data.notes.emplace_back("The weights come from the checkpoint, and not from --init.");
    options.settings.init = init;
    settings.init.clear();  // that file may be gone by now
  } else if (!is_finished && fs::exists(options.out / encoder_file)) {
    fail<InputError>(
        "{} has an encoder but no checkpoint to resume from; score it with `weft eval`",
        options.out.string());
  } else if (!is_finished && !settings.init.empty()) {
    init_fingerprint = WeightsSource(settings.init).fingerprint();  // the run starts again
  }
}

std::vector<datasets::Views> PreparedRun::checked_views() const {
  Settings alone = resolve_settings(settings, data.train.images);
  alone.parallel = "replicate";
  const datasets::Images& images = data.train.images;
  const std::int64_t width =
      alone.teacher.empty() ? 0 : detail::FrozenTeacher(alone, images, Device::cpu(), {}).width();
  return build_model(alone, input_shape(alone, images), Device::cpu(), {}, width).method->views;
}

Summary PreparedRun::summary(const Settings& resolved, Device device, int ranks) const {
  Summary initial{.options = options,
                  .images = input_shape(resolved, data.train.images),
                  .fingerprint = data.fingerprint(),
                  .ranks = ranks,
                  .threads = threads(),
                  .device = fmt::format("{} ({})", device, describe(device)),
                  .notes = data.notes,
                  .held_out = data.held_out,
                  .rounds_to_bytes = data.rounds_to_bytes,
                  .init_fingerprint = init_fingerprint,
                  .teacher_fingerprint = teacher_fingerprint};
  if (options.keep_best) initial.validation = validation_of(options, data);
  initial.options.settings = resolved;
  initial.options.settings.init = absolute_name(options.settings.init);
  initial.options.settings.teacher = absolute_name(resolved.teacher);
  initial.options.data = absolute_name(options.data);
  initial.options.labels.file = absolute_name(options.labels.file);
  return initial;
}

std::optional<PreparedRun> prepare_run(const RunOptions& options, int rank, int ranks) {
  if (rank == 0) RunFolder::check(options);
  PreparedRun run(options, ranks);
  if (!run.is_finished) return run;
  if (rank == 0) fmt::print("The run in {} has finished already\n", options.out.string());
  return std::nullopt;
}

void check_run(const RunOptions& options) {
  RunFolder::check(options);
  if (const PreparedRun run(options); !run.is_finished) run.checked_views();
}

std::optional<RunOptions> options_of_run(const fs::path& folder) {
  std::optional<Summary> run = stored_summary(folder);
  if (run) run->options.out = folder;
  return run ? std::optional(run->options) : std::nullopt;
}

}  // namespace weft::training
