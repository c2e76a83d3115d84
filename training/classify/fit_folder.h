// The folder that `weft fit` writes. docs/classifiers.md describes it.
#pragma once

#include <weft/training/classify.h>

namespace weft::training {

/// What scores.json holds, besides the options and the model's classes.
struct FitSummary {
  /// The number of images of each class that the model was fitted to.
  std::vector<std::int64_t> labels = {};
  double penalty = 0;
  FitScores scores = {};
  std::vector<std::string> notes = {};
  std::map<std::string, std::string> unreadable = {};
};

/// Throws an `InputError` unless `save_fit` may write `options.out`.
void check_fit_folder(const FitOptions& options);
void save_fit(const FitOptions& options, Pretrained& model, const FitSummary& summary);

}  // namespace weft::training
