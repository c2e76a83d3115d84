// The formats of image files. Those but JPEG and PNG have optional libraries, which are opened on
// first use.
#pragma once

#include <span>

#include "datasets/image/decoder.h"

namespace weft::datasets {

struct ImageFormat {
  const char* name;
  std::vector<std::string_view> extensions;  ///< in lower case, with the dot
  /// Whether a file's first 12 bytes are this format's.
  bool (*matches)(std::string_view bytes);
  std::unique_ptr<Decoder> (*open)(std::string&& bytes);
  /// Throws an `InputError` that names the library, if that is missing.
  void (*load_library)() = [] {};
};

WEFT_API std::span<const ImageFormat> image_formats();

// These return null for any other format.
const ImageFormat* format_with_extension(std::string_view extension);
WEFT_API const ImageFormat* format_of_bytes(std::string_view bytes);

/// What a data set must know of a file before it is decoded.
struct ImageHeader {
  /// Of a PNG's or a TIFF's values, and 32 for any that are read as floats. It is 0 for other
  /// files.
  int bits = 0;
  int channels = 3;  ///< without alpha
  bool has_more_pages = false;
};

/// Reads only the header. A file that cannot be read has the defaults.
ImageHeader header_of(const std::filesystem::path& path);

std::unique_ptr<Decoder> jpeg_decoder(std::string&& bytes);
std::unique_ptr<Decoder> png_decoder(std::string&& bytes);
std::unique_ptr<Decoder> webp_decoder(std::string&& bytes);
std::unique_ptr<Decoder> tiff_decoder(std::string&& bytes);
std::unique_ptr<Decoder> heic_decoder(std::string&& bytes);
ImageHeader tiff_header(const std::filesystem::path& path);
void load_libwebp();
void load_libtiff();
void load_libheif();

}  // namespace weft::datasets
