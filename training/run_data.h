#pragma once

#include <weft/datasets/collection.h>

namespace weft::training {

/// A data set, divided for a run.
struct RunData {
  /// `hold_out` is that of `RunOptions`.
  RunData(const std::string& name_or_path, bool with_labels, std::int64_t hold_out);

  bool has_labels() const { return test.labels.defined(); }
  /// Tells one set of training images from another, wherever it lies: by all the pixels of an
  /// array, or by the names of all files and the bytes of a few.
  std::string fingerprint() const;

  /// Their labels are only for the report.
  datasets::Part train;
  /// What classifiers are fitted to and scored on. Each image has a label.
  datasets::Part fit = {};
  datasets::Part test = {};
  /// Whether the test images were taken from among the training images.
  bool is_held_out = false;
  std::vector<std::string> classes;
  std::vector<std::string> notes;
};

}  // namespace weft::training
