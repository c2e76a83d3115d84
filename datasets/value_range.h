// The value range of images that do not fit in 8 bits: the stored values of black and white.
#pragma once

#include <weft/datasets/collection.h>

namespace weft::datasets {

/// The ranges that override the images' own.
struct RangeChoice {
  /// The range that applies, if any. Images that are stored in 8 bits (`are_bytes`) take an
  /// encoder's range only if it is a range of 8-bit values.
  std::optional<Range> requested(bool are_bytes) const;

  std::optional<Range> given = {};  ///< by --value-range
  std::optional<Range> of_encoder = {};
  /// This is set for an encoder from weft 0.4.0, which saw every image rounded to 8 bits.
  bool rounds_to_bytes = false;
};

WEFT_API Collection discover(const std::string& name_or_path, Wanted wanted,
                             const LabelOptions& labels, const RangeChoice& choice);

/// The full range of some bit depth, if the values from `low` to `high` fill at least half of it.
/// Otherwise it is their own range.
Range range_covering(double low, double high);

/// Throws if the lowest value is a sentinel for missing data, such as -9999, which would make all
/// else nearly white. `next` is the lowest of the other values.
void refuse_sentinel(Range values, double next);

/// Samples up to 1,000 of the files, evenly spaced. It returns a range if one of them is a PNG or a
/// TIFF of more than 8 bits, or if all are masks of 0 and 1. Unless it `is_used`, it may have a
/// sentinel.
std::optional<Range> range_of_files(const Images& files, bool is_used);

}  // namespace weft::datasets
