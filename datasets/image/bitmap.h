// Decoded pixels, and their resizing and colour conversion.
#pragma once

#include <weft/autograd/image_ops.h>

#include <memory>
#include <optional>
#include <string>

#include "tensor/kernels/image_view.h"

namespace weft::datasets {

using formulas::Box;
using formulas::Extent;

/// Rows of pixels with interleaved channels.
struct Bitmap {
  Bitmap() = default;
  /// The values are uninitialised, so a page of memory costs nothing until the decoder fills it.
  Bitmap(Extent extent, int channel_count, int bytes_per_value = 1)
      : width(extent.width),
        height(extent.height),
        channels(channel_count),
        value_bytes(bytes_per_value),
        values(std::make_unique_for_overwrite<Values>(pixels() * pixel_bytes())) {}

  Index pixels() const { return Index{width} * height; }
  Index pixel_bytes() const { return Index{channels} * value_bytes; }
  template <class Value = std::uint8_t>
  Value* row(Index y) const {
    return reinterpret_cast<Value*>(values.get() + y * width * pixel_bytes());
  }
  /// Calls `use` with a pointer to the values, in their own type.
  auto visit(const auto& use) const {
    return value_bytes == 1   ? use(row(0))
           : value_bytes == 2 ? use(row<std::uint16_t>(0))
                              : use(row<float>(0));
  }

  using Values = std::uint8_t[];  // NOLINT(modernize-avoid-c-arrays)
  int width = 0;
  int height = 0;
  int channels = 0;
  int value_bytes = 1;  ///< 1 or 2 for unsigned integers, and 4 for floats
  std::unique_ptr<Values> values;
};

/// A part of an image, in which each pixel covers `downscale` × `downscale` of the image's pixels.
struct Region {
  Bitmap bitmap;
  int left = 0;  ///< in the image's pixels
  int top = 0;
  int downscale = 1;
};

/// The format of a resized image.
struct PixelFormat {
  Index channels;
  /// The values that become 0 and 1 in f32. Without it, pixels are u8.
  std::optional<formulas::Interval> range = {};
};

/// Resizes a box of the image as `augment` does, to [channels, height, width]. It converts between
/// grey and colour if the format has another number of channels. With `as_pillow` it has that
/// filter of Pillow's, and rounds where Pillow does.
void resample(const Region& region, Box box, Extent size, PixelFormat format, std::byte* out,
              std::optional<Interpolation> as_pillow = {});

/// Converts grey, RGB or CMYK with an ICC profile to sRGB. If the profile is missing or unusable,
/// grey and RGB stay as they are. In CMYK, 255 is no ink.
Bitmap to_srgb(Bitmap bitmap, const std::string& profile);

/// Puts grey or RGB with an alpha channel on a white background. Any other image stays as it is.
Bitmap composite_on_white(Bitmap image, bool is_premultiplied = false);

struct Chromaticity {
  double x;
  double y;
};

/// The ICC profile with these primaries and sRGB's transfer function. It is empty if there is none.
std::string profile_with(Chromaticity red, Chromaticity green, Chromaticity blue,
                         Chromaticity white);

}  // namespace weft::datasets
