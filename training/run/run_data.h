#pragma once

#include <weft/training/run.h>

#include "datasets/value_range.h"

namespace weft::training {

/// Combines `--value-range` with the range that an encoder or a run has recorded.
datasets::RangeChoice range_choice(const std::vector<double>& given,
                                   const std::vector<double>& of_encoder, bool rounds_to_bytes);
/// The note that is printed for images that have a value range.
std::string note_on_range(datasets::Range range);

/// The indices of up to `most` images, in an order that is random but the same in every run.
std::vector<std::int64_t> fixed_sample(const datasets::Images& images, std::int64_t most);

/// A data set, split into the images that a run trains on and those that it is scored on.
struct RunData {
  /// Uses the options' `data`, `labels` and `hold_out`. The files that a run held out `before` stay
  /// held out, whichever files have been added or removed since.
  RunData(const RunOptions& options, bool with_labels, const datasets::RangeChoice& range,
          const std::vector<std::string>& before);

  bool has_labels() const { return test.labels.defined(); }
  /// Identifies the training images independently of their location: by all the pixels of an array,
  /// or by the names of all files and the bytes of a few.
  std::string fingerprint() const;

  /// The labels of these are used only in the report.
  datasets::Part train;
  /// The images that classifiers are fitted to and scored on. Each image has a label.
  datasets::Part fit = {};
  datasets::Part test = {};
  /// Whether the test images were taken from among the training images.
  bool is_held_out = false;
  /// The files that `hold_out` chose, as paths relative to the data.
  std::vector<std::string> held_out;
  /// In the form of `--value-range`.
  std::vector<double> value_range;
  bool rounds_to_bytes = false;  ///< as in `RangeChoice`
  std::vector<std::string> classes;
  std::vector<std::string> notes;
};

}  // namespace weft::training
