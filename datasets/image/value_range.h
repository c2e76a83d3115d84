// Which stored values are black and white, for images that are not of 8 bits.
#pragma once

#include <weft/datasets/collection.h>

namespace weft::datasets {

/// What takes the place of the images' own range.
struct RangeChoice {
  /// `are_bytes` says that the images are stored in 8 bits. Those take an encoder's range only if
  /// it is one of such values.
  std::optional<Range> asked_for(bool are_bytes) const;

  std::optional<Range> given = {};
  std::optional<Range> of_encoder = {};
  /// For an encoder that weft 0.4.0 trained, which saw every image rounded to 8 bits.
  bool rounds_to_bytes = false;
};

WEFT_API Collection discover(const std::string& name_or_path, Wanted wanted,
                             const LabelOptions& labels, const RangeChoice& choice);

/// From 0 to the largest value of some bit depth, if values from `low` to `high` fill half of that.
/// Otherwise it is their own range.
Range range_covering(double low, double high);

/// Looks at up to 1,000 of the files, evenly spaced. There is a range if one of them is a 16-bit
/// PNG, or if all are masks of 0 and 1.
std::optional<Range> range_of_files(const Images& files);

}  // namespace weft::datasets
