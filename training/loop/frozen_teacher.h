// The teacher of `weft train --teacher`: a trained model, whose features are a step's targets.
#pragma once

#include <weft/training/pretrained.h>
#include <weft/training/trainer.h>

#include "training/loop/feature_file.h"
#include "training/model/weights.h"

namespace weft::training {

/// Throws an `InputError` for settings that conflict with a teacher, or that need one.
void check_teacher_settings(const Settings& settings);
EncoderInfo teacher_info(const std::string& teacher);
/// Identifies a teacher's weights and preprocessing, wherever they are.
std::string teacher_fingerprint(const std::string& teacher);

}  // namespace weft::training

namespace weft::detail {

class FrozenTeacher {
 public:
  /// Null unless the trainer has a teacher.
  static FrozenTeacher* of(const training::Trainer& trainer) { return trainer.teacher_.get(); }

  /// Loads the teacher that resolved `settings` name, and fills in their defaults for it.
  FrozenTeacher(training::Settings& settings, datasets::Images images, Device device,
                dist::Group group);

  std::int64_t width() const { return width_; }
  /// Whether the features are computed once, and that has yet to be done.
  bool needs_cache() const { return !is_cached_ && settings_.teacher_features == "once"; }

  /// Gets the number of images that are done, and those that this rank could not read.
  using Progress = std::function<void(std::int64_t, const std::vector<datasets::Unreadable>&)>;

  /// A collective: the ranks compute the features that rank 0's `FeatureFile` lacks, and then free
  /// the model. `key` must identify the teacher and the images. Every rank calls `progress` at the
  /// start, and before each write.
  void cache(const std::filesystem::path& file = {}, const std::string& key = "",
             const Progress& progress = {});

  /// A collective: the features for this rank's rows of a step, whose `images` are i64 on the CPU.
  Tensor targets(const training::Step& step, const Tensor& images);

 private:
  Tensor features_of_block(std::int64_t first, std::vector<datasets::Unreadable>& unreadable);
  Tensor features_of_views(const Tensor& views);

  training::Settings settings_;
  datasets::Images images_;
  Device device_;
  dist::Group group_;
  std::optional<training::Pretrained> model_;
  std::int64_t width_;
  bool is_cached_ = false;
  std::optional<training::FeatureFile> file_;  // only on rank 0, so no other needs its disk
};

}  // namespace weft::detail
