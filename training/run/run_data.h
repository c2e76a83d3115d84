#pragma once

#include <weft/training/run.h>

#include "datasets/value_range.h"

namespace weft::training {

/// From `--value-range`, and from what an encoder or a run records.
datasets::RangeChoice range_choice(const std::vector<double>& given,
                                   const std::vector<double>& of_encoder, bool rounds_to_bytes);
/// For images that have a range.
std::string note_on_range(datasets::Range range);

/// A data set, divided for a run.
struct RunData {
  /// It takes the options' `data`, `labels` and `hold_out`. The files that a run held out `before`
  /// stay so, whatever has been added or removed since.
  RunData(const RunOptions& options, bool with_labels, const datasets::RangeChoice& range,
          const std::vector<std::string>& before);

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
  /// As `--value-range` would give it.
  std::vector<double> value_range;
  bool rounds_to_bytes = false;  ///< as in `RangeChoice`
  std::vector<std::string> classes;
  std::vector<std::string> notes;
};

}  // namespace weft::training
