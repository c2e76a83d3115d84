// Decoded pixels, on their way from a file to a view.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "tensor/image_view.h"
#include "tensor/index.h"

namespace weft::datasets {

using formulas::Box;
using formulas::Extent;

/// Rows of pixels, each with its channels together.
struct Picture {
  Picture() = default;
  /// Uninitialised, so a page costs nothing until a file has really filled it.
  Picture(Extent extent, int channel_count)
      : width(extent.width),
        height(extent.height),
        channels(channel_count),
        values(std::make_unique_for_overwrite<Values>(pixels() * channels)) {}

  Index pixels() const { return Index{width} * height; }
  std::uint8_t* row(Index y) const { return values.get() + y * width * channels; }

  using Values = std::uint8_t[];  // NOLINT(modernize-avoid-c-arrays)
  int width = 0;
  int height = 0;
  int channels = 0;
  std::unique_ptr<Values> values;
};

/// A part of an image, each of whose pixels stands for `shrink` × `shrink` of the image's.
struct Patch {
  Picture picture;
  int left = 0;  ///< in the image's pixels
  int top = 0;
  int shrink = 1;
};

/// Resizes a box of the image as `augment` does, to u8 [channels, height, width]. Grey becomes
/// colour, or colour grey, if the channels ask for that.
void resample(const Patch& patch, Box box, Extent size, int channels, std::uint8_t* out);

/// Converts grey, RGB or CMYK with an ICC profile to sRGB. If the profile is missing or unusable,
/// grey and RGB stay as they are. In CMYK, 255 is no ink.
Picture in_srgb(Picture picture, const std::string& profile);

}  // namespace weft::datasets
