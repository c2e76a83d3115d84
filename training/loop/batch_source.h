// The trainer's batches of augmented views, from a tensor on the device or from a `Loader`.
#pragma once

#include <weft/datasets/loader.h>
#include <weft/training/settings.h>

namespace weft::detail {

/// This rank's rows of a step's batch.
struct RankBatch {
  Tensor samples;             ///< the images' indices, on the device
  Tensor epoch;               ///< an i64 scalar
  std::vector<Tensor> views;  ///< one for each kind of view
  std::vector<datasets::Unreadable> unreadable = {};
  Tensor host_samples = {};  ///< `samples` on the CPU, if the settings have a teacher
};

class BatchSource {
 public:
  virtual ~BatchSource() = default;

  /// Steps may be requested in any order, but consecutive ones are fastest.
  virtual RankBatch batch(std::int64_t step, const std::vector<datasets::Views>& kinds) = 0;
  /// A CUDA graph may have done the work of `batch` for this step.
  virtual void note_replay(std::int64_t /*step*/) {}
};

/// Whether the images go through a `Loader`, and are not augmented where they lie.
bool needs_loader(const datasets::Images& images, const training::Settings& settings);

/// Images in a tensor must be on the device.
std::unique_ptr<BatchSource> make_batch_source(const datasets::Images& images,
                                               const training::Settings& settings, dist::Share rows,
                                               Device device);

}  // namespace weft::detail
