// JPEG and PNG files, as a viewer shows them. What cannot be shown is an `InputError` that gives
// the cause and names no file.
#pragma once

#include <weft/tensor/api.h>

#include <string>

#include "datasets/image/picture.h"

namespace weft::datasets {

/// One image, whose header has been read. It can be decoded once.
class WEFT_API Decoder {
 public:
  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  /// When it is upright.
  Extent extent() const;
  /// At least the pixels under `box`, upright and in sRGB, and shrunk by at most `shrink`.
  Patch decode(Box box, float shrink);

 protected:
  /// The same, but turned as the pixels are stored.
  virtual Patch decode_stored(Box box, float shrink) = 0;

  /// Sets `stored`, unless that is past the limit, or more than so few bytes could hold.
  void set_extent(Index width, Index height, Index bytes, Index pixels_per_byte);
  /// Sets `orientation` from an Exif block, if that has one.
  void read_orientation(std::string_view exif);

  Extent stored{};
  int orientation = 1;  ///< Exif's, from 1 to 8
};

/// The format is told by the first bytes, whatever the file's name.
WEFT_API std::unique_ptr<Decoder> decoder_for(std::string bytes);
std::unique_ptr<Decoder> jpeg_decoder(std::string bytes);
std::unique_ptr<Decoder> png_decoder(std::string_view bytes);

bool is_jpeg(std::string_view bytes);
bool is_png(std::string_view bytes);

/// The bytes of a PNG file, from grey or RGB.
std::string encode_png(const Picture& picture);

}  // namespace weft::datasets
