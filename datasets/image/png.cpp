// libpng's error handler must not return. This one throws, which unwinds through its C frames.
#include <png.h>

#include <cstring>

#include "datasets/image/formats.h"
#include "tensor/fail.h"
#include "tensor/on_exit.h"

namespace weft::datasets {
namespace {

[[noreturn]] void on_error(png_structp /*png*/, png_const_charp message) {
  fail<InputError>("it is a damaged PNG ({})", message);
}

void take_bytes(png_structp png, png_bytep to, std::size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) fail<InputError>("it is cut off");
  std::memcpy(to, rest.data(), count);
  rest.remove_prefix(count);
}

/// The constructor decodes the whole file, since the orientation may come after the pixels.
class PngDecoder : public Decoder {
 public:
  explicit PngDecoder(std::string_view bytes) {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, on_error,
                                             [](png_structp, png_const_charp) {});
    png_infop info = png_create_info_struct(png);
    const OnExit cleanup([&] { png_destroy_read_struct(&png, &info, nullptr); });
    if (info == nullptr) throw std::bad_alloc();
    std::string_view rest = bytes;
    png_set_read_fn(png, &rest, take_bytes);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER,
                                reinterpret_cast<png_const_bytep>("tEXt\0zTXt\0iTXt\0sPLT"), 4);
    png_read_info(png, info);
    // Deflate packs at most 1032 bytes in one, and a byte holds at most 8 pixels.
    set_extent(png_get_image_width(png, info), png_get_image_height(png, info), std::ssize(bytes),
               1032 * 8);
    const std::string profile = read_colour_space(png, info);
    decoded = to_srgb(read_pixels(png, info), profile);
    try {
      png_read_end(png, info);
    } catch (const InputError&) {  // the pixels are complete
    }
    png_bytep exif = nullptr;
    if (png_uint_32 size = 0; png_get_eXIf_1(png, info, &size, &exif) != 0)
      read_orientation({reinterpret_cast<const char*>(exif), size});
  }

 private:
  /// Returns the ICC profile. If there is none, libpng is set to correct the gamma.
  static std::string read_colour_space(png_structp png, png_infop info) {
    png_charp name = nullptr;
    int compression = 0;
    png_bytep data = nullptr;
    if (png_uint_32 size = 0; png_get_iCCP(png, info, &name, &compression, &data, &size) != 0)
      return {data, data + size};
    if (double gamma = 0; png_get_gAMA(png, info, &gamma) != 0)
      png_set_gamma(png, PNG_DEFAULT_sRGB, gamma);
    return "";
  }

  Bitmap read_pixels(png_structp png, png_infop info) {
    png_set_expand(png);
    png_set_swap(png);  // 16-bit values to little-endian
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    Bitmap bitmap(stored, png_get_channels(png, info), png_get_bit_depth(png, info) / 8);
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < stored.height; ++y) png_read_row(png, bitmap.row(y), nullptr);
    }
    return composite_on_white(std::move(bitmap));
  }
};

}  // namespace

std::unique_ptr<Decoder> png_decoder(std::string&& bytes) {
  return std::make_unique<PngDecoder>(bytes);
}

std::string encode_png(const Bitmap& bitmap) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = bitmap.width;
  image.height = bitmap.height;
  image.format = bitmap.channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, 0);
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, bitmap.row(0), 0, nullptr) == 0)
    fail("cannot make a PNG of {} by {} pixels: {}", bitmap.width, bitmap.height, image.message);
  bytes.resize(size);
  return bytes;
}

}  // namespace weft::datasets
