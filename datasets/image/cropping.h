// Cutting resized boxes out of an image, with no more of it decoded than they need.
#pragma once

#include <weft/datasets/images.h>

#include "datasets/image/decoder.h"

namespace weft::datasets {

struct Cut {
  Box box;
  Extent size;
  std::byte* out;  ///< [channels, height, width]
};

std::unique_ptr<Decoder> decoder_of(Images::Item item);

/// A JPEG is shrunk as it is decoded, as far as leaves each box `margin` times its cut's size.
WEFT_API void cut_out(Decoder& decoder, std::span<const Cut> cuts, PixelFormat format,
                      float margin);

/// That in which the items of `images` are cut.
PixelFormat format_of(const Images& images, std::int64_t channels);

/// What is left when an image is resized to just cover `size`, and its centre is cropped. It rounds
/// as torchvision's `Resize` and `CenterCrop` do.
WEFT_API Box centre_box(Extent image, Extent size);

/// Throws, naming `op`, unless both sides are from 1 to the limit.
Extent checked_extent(const char* op, Size2d size);

/// The same images, where any thread can read them.
Images on_cpu(const Images& images);

/// From u8 or f32 [channels, height, width].
Picture picture_of(const Tensor& image);

}  // namespace weft::datasets
