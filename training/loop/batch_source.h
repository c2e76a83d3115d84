// Where the trainer's views come from.
#pragma once

#include <weft/datasets/loader.h>
#include <weft/training/settings.h>

namespace weft::training {

/// This rank's part of a step.
struct Portion {
  Tensor samples;             ///< on the device
  Tensor epoch;               ///< an i64 scalar
  std::vector<Tensor> views;  ///< for each kind
  std::vector<datasets::Unreadable> unreadable = {};
};

class BatchSource {
 public:
  BatchSource() = default;
  BatchSource(const BatchSource&) = delete;
  BatchSource& operator=(const BatchSource&) = delete;
  virtual ~BatchSource() = default;

  /// Any step will do, and the one after the last is the fastest.
  virtual Portion portion(std::int64_t step, const std::vector<datasets::Views>& kinds) = 0;
};

/// Images in a tensor must be on the device.
std::unique_ptr<BatchSource> make_feed(const datasets::Images& images, const Settings& settings,
                                       dist::Share rows, Device device);

}  // namespace weft::training
