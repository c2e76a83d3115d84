#include "training/run/run_folder.h"

#include <unistd.h>
#include <weft/io/safetensors.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "io/files.h"
#include "tensor/fail.h"
#include "training/loop/feature_file.h"
#include "training/model/weights.h"
#include "training/run/metrics.h"

namespace weft::training {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* overwritten_folder = "overwritten-run";
constexpr const char* timm_config_file = "config.json";
constexpr const char* version_key = R"("weft_version")";

bool is_present(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

fs::path next_free_folder(const fs::path& parent) {
  int last = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent)) {
    const std::string name = entry.path().filename();
    if (name.size() < 7 && name.find_first_not_of("0123456789") == std::string::npos)
      last = std::max(last, std::stoi(name));
  }
  while (true) {  // another run may take a number first
    fs::path folder = parent / fmt::format("{:03}", ++last);
    if (fs::create_directory(folder)) return folder;
  }
}

bool is_run_file(const fs::path& name) {
  if (name == timm_config_file || name == best_file) return true;
  return name == summary_file || name == metrics_file || name == encoder_file ||
         name == report_file || name == features_file;
}

bool is_our_report(const fs::path& path) { return io::has_signature(path, "<title>weft: "); }

bool is_our_config(const fs::path& path) { return io::has_signature(path, timm_config_key); }

bool is_our_best(const fs::path& path) { return io::has_signature(path, best_step_key); }

EncoderInfo encoder_info(const Summary& summary) {
  return info_of(summary.options.settings, summary.images, summary.options.value_range,
                 summary.rounds_to_bytes);
}

/// The entries of the folder that are named like a run's files, as relative paths.
std::vector<fs::path> files_of_run(const fs::path& folder) {
  std::vector<fs::path> found;
  for (const char* name : {summary_file, metrics_file, encoder_file}) {
    if (is_present(folder / name)) found.emplace_back(name);
  }
  if (is_our_report(folder / report_file)) found.emplace_back(report_file);
  if (is_our_best(folder / best_file)) found.emplace_back(best_file);
  if (is_our_config(folder / timm_config_file)) found.emplace_back(timm_config_file);
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (is_event_file(entry)) found.push_back(entry.path().filename());
  }
  if (!fs::is_directory(folder / checkpoints_folder, error)) return found;
  for (const std::int64_t step : io::checkpoint_steps(folder / checkpoints_folder))
    found.push_back(io::checkpoint_path(checkpoints_folder, step));
  return found;
}

void remove_run(const fs::path& folder) {
  if (!holds_run(folder)) return;
  for (const fs::path& name : files_of_run(folder)) fs::remove_all(folder / name);
  std::error_code ignored;
  fs::remove(folder / checkpoints_folder, ignored);  // only if it is empty
}

bool has_checkpoints(const fs::path& folder) {
  return std::ranges::any_of(files_of_run(folder), &fs::path::has_parent_path);
}

/// 2 for a run with an encoder, 1 for one with only checkpoints or a best one, and otherwise 0.
int progress_of(const fs::path& folder) {
  if (is_present(folder / encoder_file)) return 2;
  return has_checkpoints(folder) || is_our_best(folder / best_file) ? 1 : 0;
}

/// Clears the folder for a new run. A run never replaces one that was set aside and got further.
void set_aside(const fs::path& folder) {
  const fs::path aside = folder / overwritten_folder;
  const std::vector<fs::path> names = files_of_run(folder);
  if (names.empty()) return;
  if (progress_of(folder) < progress_of(aside)) return remove_run(folder);
  remove_run(aside);
  for (const fs::path& name : names) {
    fs::create_directories((aside / name).parent_path());
    fs::rename(folder / name, aside / name);
  }
}

/// Removes the temporary files of a run that was killed while it was writing.
void remove_partial_files(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == ".partial" && is_run_file(entry.path().stem().stem()))
      fs::remove(entry);
  }
}

[[noreturn]] void refuse_as_in_use(const fs::path& folder) {
  fail<InputError>("--out {} is in use by a run that is still going; give another folder",
                   folder.string());
}

fs::path create_folder(const RunOptions& options) {
  RunFolder::check(options);
  fs::create_directories(options.out.empty() ? "runs" : options.out);
  return options.out.empty() ? next_free_folder("runs") : options.out;
}

std::vector<fs::path> inputs_of(const RunOptions& options) {
  std::vector<fs::path> inputs{options.data, options.labels.file};
  for (const std::string& weights : {options.settings.init, options.settings.teacher}) {
    if (!options.resume && !weights.empty()) inputs.push_back(WeightsSource(weights).path());
  }
  return inputs;
}

/// Whether a file in a run's folder is another program's. A damaged file may be the run's own.
bool is_foreign(const fs::path& folder, const fs::path& name) {
  const fs::path path = folder / name;
  const auto is_valid_json = [](const fs::path& file) {
    return io::is_file(file) && Json::accept(io::read_bytes(file, 256 << 20));
  };
  if (name == encoder_file) return !io::has_signature(path, version_key);
  if (name == summary_file) return !io::has_signature(path, version_key) && is_valid_json(path);
  return name.has_parent_path() && !is_runs_checkpoint(path) &&
         is_valid_json(path / "checkpoint.json");
}

void check_files(const fs::path& folder, const std::vector<fs::path>& inputs) {
  const bool is_run = holds_run(folder);
  for (const fs::path& name : files_of_run(folder)) {
    io::check_output({"--out", folder / name, "part of a run", is_run && !is_foreign(folder, name)},
                     inputs);
  }
}

void check_contents(const RunOptions& options, const fs::path& folder) {
  if (io::OutputFile::is_locked(folder / metrics_file)) refuse_as_in_use(folder);
  if (options.report) {
    io::check_output({"--out, or --no-report", folder / report_file, "a run's report",
                      is_our_report(folder / report_file)});
  }
  if (options.keep_best) {
    io::check_output(
        {"--out", folder / best_file, "a run's best encoder", is_our_best(folder / best_file)});
  }
  if (!options.settings.teacher.empty()) {
    io::check_output({"--out", folder / features_file, "a teacher's features",
                      FeatureFile::is_one(folder / features_file)});
  }
  if (std::error_code error; is_present(folder / checkpoints_folder) &&
                             !fs::is_directory(folder / checkpoints_folder, error))
    fail<InputError>("{} is not a folder; move it", (folder / checkpoints_folder).string());
  const std::vector<fs::path> inputs = inputs_of(options);
  check_files(folder, inputs);
  check_files(folder / overwritten_folder, inputs);
  const std::vector<fs::path> names = files_of_run(folder);
  if (names.empty() || options.overwrite) return;
  if (!options.resume) {
    fail<InputError>(
        "--out {} holds an earlier run's {}; give another folder, --resume or --overwrite",
        folder.string(), names.front().string());
  }
  if (!stored_summary(folder))
    fail<InputError>("--out {} holds {}, but no run that can be resumed; give another folder",
                     folder.string(), names.front().string());
}

void check_timeline(const RunOptions& options) {
  const fs::path parent = fs::absolute(options.timeline).parent_path();
  const bool is_in_run =
      !options.out.empty() &&
      fs::weakly_canonical(parent / "") == fs::weakly_canonical(fs::absolute(options.out) / "");
  if (fs::is_directory(options.timeline) ||
      (!is_in_run && access((parent / ".").c_str(), W_OK) != 0))
    fail<InputError>("cannot write --timeline {}; give a file in a folder that exists",
                     options.timeline.string());
  io::check_output(
      {"--timeline", options.timeline, "a timeline",
       io::has_signature(options.timeline, R"("format_version":1,"displayTimeUnit")")});
  if (is_in_run && is_run_file(options.timeline.filename()))
    fail<InputError>("--timeline {} is one of the run's own files; give another name",
                     options.timeline.string());
}

}  // namespace

void RunFolder::check(const RunOptions& options) {
  if (options.resume && options.out.empty())
    fail<InputError>("--resume needs the run's folder; give it as --out");
  if (options.extend && !options.resume)
    fail<InputError>("--extend changes a run that is resumed; give --resume too");
  if (options.resume && options.overwrite)
    fail<InputError>("--resume keeps a run, and --overwrite replaces it; give one of them");
  const fs::path folder = options.out.empty() ? "runs" : options.out;
  fs::path existing = fs::absolute(folder);
  while (!is_present(existing)) existing = existing.parent_path();
  if (access((existing / ".").c_str(), W_OK | X_OK) != 0) {
    fail<InputError>("cannot write to {}: {}; give another --out", folder.string(),
                     std::strerror(errno));
  }
  if (!options.timeline.empty()) check_timeline(options);
  if (options.out.empty()) return;
  const io::FolderLock lock(folder);
  if (!lock.is_held()) refuse_as_in_use(folder);
  check_contents(options, folder);
}

RunFolder::RunFolder(const RunOptions& options) try : path_(create_folder(options)), lock_(path_) {
  if (!lock_.is_held()) refuse_as_in_use(path_);
  check_contents(options, path_);  // again, now that no other run can change them
  if (options.overwrite) set_aside(path_);
  // A run with a teacher may be able to use the features of the run that it replaces.
  if (options.overwrite && options.settings.teacher.empty() &&
      FeatureFile::is_one(path_ / features_file))
    fs::remove(path_ / features_file);
  remove_partial_files(path_);
} catch (const fs::filesystem_error& error) {
  fail<InputError>("cannot write to {}: {}; give another --out", error.path1().string(),
                   error.code().message());
}

void RunFolder::save(const Summary& summary) const {
  io::write_atomically(path_ / summary_file, to_json(summary));
}

void RunFolder::save(const nn::Module& encoder, const Summary& summary) const {
  const EncoderInfo info = encoder_info(summary);
  const NamedTensors weights = encoder.state_dict();
  io::save_safetensors(path_ / encoder_file, weights, metadata_of(info));
  if (const std::optional<std::string> config = timm_config(info, weights)) {
    const fs::path file = path_ / timm_config_file;
    if (!is_present(file) || is_our_config(file)) {
      io::write_atomically(file, *config);
    } else {
      fmt::print(stderr, "weft: {} is not weft's, so it stays, and timm cannot load this run\n",
                 file.string());
    }
  }
  remove_run(path_ / overwritten_folder);
  std::error_code ignored;
  fs::remove(path_ / overwritten_folder, ignored);  // only if it is empty
}

void RunFolder::save_best(const nn::Module& encoder, const Summary& summary,
                          const BestEncoder& best) const {
  io::Metadata metadata = metadata_of(encoder_info(summary));
  metadata.merge(metadata_of(best));
  io::save_safetensors(path_ / best_file, encoder.state_dict(), metadata);
}

void RunFolder::save(io::Checkpoint checkpoint, const Summary& summary) const {
  io::sync_to_disk(path_ / metrics_file);  // so that it has every step up to the checkpoint
  checkpoint.notes = to_json(summary);
  io::save_checkpoint(path_ / checkpoints_folder, checkpoint, {summary.options.keep_checkpoints});
  save(summary);
}

bool is_runs_checkpoint(const fs::path& path) {
  return io::has_signature(path / "checkpoint.json", R"("train_seconds")");
}

bool holds_run(const fs::path& folder) {
  const auto is_checkpoint = [&](const fs::path& name) {
    return is_runs_checkpoint(folder / name);
  };
  return io::has_signature(folder / summary_file, version_key) ||
         std::ranges::any_of(files_of_run(folder), is_checkpoint);
}

std::optional<Summary> stored_summary(const fs::path& folder) {
  const fs::path path = folder / summary_file;
  try {
    if (is_present(path)) {
      const std::string text = io::read_bytes(path, 256 << 20);
      if (!has_checkpoints(folder) || Json::accept(text)) return summary_from(text);
    }
    if (!has_checkpoints(folder)) return std::nullopt;
    const std::optional<io::Checkpoint> last =
        io::load_last_checkpoint(folder / checkpoints_folder);
    return last ? std::optional(summary_from(last->notes)) : std::nullopt;
  } catch (const std::exception& error) {
    fail<InputError>("cannot read {}: {}; give a folder that this version of `weft train` wrote",
                     path.string(), error.what());
  }
}

Summary trained_run(const fs::path& folder) {
  const std::optional<Summary> summary = stored_summary(folder);
  if (!summary)
    fail<InputError>("{} is missing; give a folder that `weft train` wrote",
                     (folder / summary_file).string());
  const WeightsSource must_exist(folder);
  return *summary;
}

}  // namespace weft::training
