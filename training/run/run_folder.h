// The files of a run. docs/formats.md describes them.
#pragma once

#include "io/files.h"
#include "training/run/summary.h"

namespace weft::training {

constexpr const char* metrics_file = "metrics.jsonl";
constexpr const char* summary_file = "summary.json";
constexpr const char* encoder_file = "encoder.safetensors";
constexpr const char* best_file = "best.safetensors";
constexpr const char* report_file = "report.html";
constexpr const char* features_file = "teacher.features";
constexpr const char* checkpoints_folder = "checkpoints";

/// The folder of a run in progress, which is locked against other runs.
class RunFolder {
 public:
  /// Throws an `InputError` unless a run with these options may write its folder.
  static void check(const RunOptions& options);

  /// With `overwrite`, an earlier run's files are set aside, and deleted only once this run has an
  /// encoder of its own.
  explicit RunFolder(const RunOptions& options);

  const std::filesystem::path& path() const { return path_; }

  void save(const Summary& summary) const;
  void save(const nn::Module& encoder, const Summary& summary) const;
  void save_best(const nn::Module& encoder, const Summary& summary, const BestEncoder& best) const;
  /// Saves the summary too, both as the checkpoint's notes and as summary.json.
  void save(io::Checkpoint checkpoint, const Summary& summary) const;

 private:
  std::filesystem::path path_;
  io::FolderLock lock_;
};

/// Whether `weft train` wrote the folder, and not another program that uses the same file names.
WEFT_API bool holds_run(const std::filesystem::path& folder);
bool is_runs_checkpoint(const std::filesystem::path& path);

/// The summary of the run in the folder, or nothing if there is none.
WEFT_API std::optional<Summary> stored_summary(const std::filesystem::path& folder);
/// The summary of a run that has an encoder or a checkpoint. Any other folder is an `InputError`.
WEFT_API Summary trained_run(const std::filesystem::path& folder);

}  // namespace weft::training
