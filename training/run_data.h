#pragma once

#include <weft/datasets/collection.h>

namespace weft::training {

/// The images with the range of `--value-range` or else, if they need one, that of an encoder.
datasets::Images in_range(const datasets::Images& images, const std::vector<double>& given,
                          const std::vector<double>& of_encoder);
/// For images that have a range.
std::string note_on_range(datasets::Range range);

/// A data set, divided for a run.
struct RunData {
  /// `hold_out` is that of `RunOptions`. The files that a run held out `before` stay so, whatever
  /// has been added or removed since.
  RunData(const std::string& name_or_path, const datasets::LabelOptions& labels, bool with_labels,
          std::int64_t hold_out, const std::vector<std::string>& before = {});

  /// Applies `in_range` to all the images, and returns their range as `--value-range` would give
  /// it.
  std::vector<double> settle_range(const std::vector<double>& given,
                                   const std::vector<double>& of_encoder);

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
  /// The files of `hold_out`, by their paths from the data's.
  std::vector<std::string> held_out;
  std::vector<std::string> classes;
  std::vector<std::string> notes;
};

}  // namespace weft::training
