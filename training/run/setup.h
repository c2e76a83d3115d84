#pragma once

#include <weft/datasets/augmentation.h>
#include <weft/training/run.h>

#include "training/run/run_data.h"

namespace weft::training {

/// What is settled before any rank trains or writes. Options that cannot be used are an
/// `InputError`.
struct Setup {
  explicit Setup(RunOptions given, std::optional<int> ranks = {});

  /// The method's views, by way of all the checks that training makes.
  std::vector<datasets::Views> checked_views() const;

  RunOptions options;
  RunData data;
  /// For the trainer: the options', or those of the run that is resumed.
  Settings settings;
  std::string init_fingerprint;  ///< of the weights that the run started from
  bool is_finished = false;
};

/// A data set's or a file's name, in a form that holds in any working folder.
std::string from_root(const std::string& path);

}  // namespace weft::training
