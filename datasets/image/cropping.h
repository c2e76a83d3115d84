// Resized crops of an image, for which only the part that they need is decoded.
#pragma once

#include <weft/datasets/loader.h>

#include <span>

#include "datasets/image/decoder.h"

namespace weft::datasets {

constexpr double least_crop_fraction = 0.01;

struct ResizedCrop {
  Box box;
  Extent size;
  std::byte* out;  ///< [channels, height, width]
};

/// Decodes the image once for all crops. A JPEG is downscaled while it is decoded, as long as each
/// box keeps `margin` times the size of its output.
WEFT_API void decode_crops(Decoder& decoder, std::span<const ResizedCrop> crops, PixelFormat format,
                           float margin, Interpolation interpolation = Interpolation::bilinear);

/// The pixel format for crops of these images.
PixelFormat format_of(const Images& images, std::int64_t channels);

/// The box that remains when an image is resized and its centre is cropped to `size`. By default
/// it rounds as torchvision's `Resize` and `CenterCrop` do.
WEFT_API Box centre_box(Extent image, Extent size, const Resizing& resizing = {});

/// Throws, naming `op`, unless both sides are from 1 to the limit.
Extent checked_extent(const char* op, Size2d size);

/// Moves a tensor of images to the CPU, where any thread can read it.
Images on_cpu(const Images& images);

}  // namespace weft::datasets
