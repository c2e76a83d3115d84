// Decoding image files. A file that cannot be decoded is an `InputError` that gives the
// cause, and leaves it to the caller to name the file.
#pragma once

#include <weft/datasets/images.h>

#include "datasets/image/bitmap.h"

namespace weft::datasets {

/// One image, whose header has been read. It can be decoded once.
class WEFT_API Decoder {
 public:
  Decoder() = default;
  /// Wraps pixels that are already decoded.
  explicit Decoder(Bitmap pixels)
      : stored{pixels.width, pixels.height}, decoded(std::move(pixels)), is_file_(false) {}
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  bool is_file() const { return is_file_; }
  /// The size of the upright image.
  Extent extent() const;
  /// Decodes at least the pixels under `box`, upright and in sRGB, reduced by at most `downscale`.
  Region decode(Box box, float downscale);

 protected:
  /// Like `decode`, but the box and the result are oriented as the pixels are stored.
  virtual Region decode_stored(Box /*box*/, float /*downscale*/) { return {std::move(decoded)}; }

  /// Sets `stored`. Throws if the image is past the size limit, or larger than `bytes` could hold.
  void set_extent(Index width, Index height, Index bytes, Index pixels_per_byte);
  /// Sets `orientation` from an Exif block, if that has one.
  void read_orientation(std::string_view exif);

  Extent stored{};
  int orientation = 1;  ///< Exif's, from 1 to 8
  Bitmap decoded;       ///< the whole image, unless `decode_stored` is overridden

 private:
  bool is_file_ = true;
};

/// Detects the format from the first bytes, whatever the file extension says.
WEFT_API std::unique_ptr<Decoder> open_image(Images::Item item);

/// Converts a u8 or f32 tensor [channels, height, width].
Bitmap to_bitmap(const Tensor& image);
/// Returns the bytes of a PNG file, for a grey or RGB bitmap.
std::string encode_png(const Bitmap& bitmap);

}  // namespace weft::datasets
