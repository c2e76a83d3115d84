// Which stored values are black and white, for images that are not of 8 bits.
#pragma once

#include <weft/datasets/images.h>

namespace weft::datasets {

/// From 0 to the largest value of some bit depth, if values from `low` to `high` fill half of that.
/// Otherwise it is their own range.
Range range_covering(double low, double high);

/// Looks at up to 1,000 of the files, evenly spaced. There is a range if one of them is a 16-bit
/// PNG, or if all are masks of 0 and 1.
std::optional<Range> range_of_files(const Images& files);

}  // namespace weft::datasets
