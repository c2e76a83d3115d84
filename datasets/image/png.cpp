// libpng's error handler must not return. This one throws, which unwinds through its C frames.
#include <png.h>

#include <cstring>
#include <limits>

#include "datasets/image/decoder.h"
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

template <class Value>
Picture on_white(Picture clear) {
  const int channels = clear.channels - 1;
  if (channels != 1 && channels != 3) return clear;
  constexpr std::uint32_t white = std::numeric_limits<Value>::max();
  Picture opaque({clear.width, clear.height}, channels, sizeof(Value));
  for (Index i = 0; i < clear.pixels(); ++i) {
    const Value* pixel = clear.row<Value>(0) + i * clear.channels;
    for (int c = 0; c < channels; ++c)
      opaque.row<Value>(0)[i * channels + c] =
          white - ((white - pixel[c]) * pixel[channels] + white / 2) / white;
  }
  return opaque;
}

/// It is decoded at once, since its orientation may come last.
class Png : public Decoder {
 public:
  explicit Png(std::string_view bytes) {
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
    read_colour_space(png, info);
    read_pixels(png, info);
    try {
      png_read_end(png, info);
    } catch (const InputError&) {  // the pixels are whole
    }
    png_bytep exif = nullptr;
    if (png_uint_32 size = 0; png_get_eXIf_1(png, info, &size, &exif) != 0)
      read_orientation({reinterpret_cast<const char*>(exif), size});
  }

 private:
  void read_colour_space(png_structp png, png_infop info) {
    png_charp name = nullptr;
    int compression = 0;
    png_bytep data = nullptr;
    if (png_uint_32 size = 0; png_get_iCCP(png, info, &name, &compression, &data, &size) != 0) {
      profile_.assign(data, data + size);
    } else if (double gamma = 0; png_get_gAMA(png, info, &gamma) != 0) {
      png_set_gamma(png, PNG_DEFAULT_sRGB, gamma);
    }
  }

  void read_pixels(png_structp png, png_infop info) {
    png_set_expand(png);
    png_set_swap(png);  // 16-bit values to little-endian
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    picture_ = Picture(stored, png_get_channels(png, info), png_get_bit_depth(png, info) / 8);
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < stored.height; ++y) png_read_row(png, picture_.row(y), nullptr);
    }
    const auto flatten =
        picture_.value_bytes == 1 ? on_white<std::uint8_t> : on_white<std::uint16_t>;
    picture_ = flatten(std::move(picture_));
  }

  Patch decode_stored(Box /*box*/, float /*shrink*/) override {
    return {in_srgb(std::move(picture_), profile_)};
  }

  Picture picture_;
  std::string profile_;
};

}  // namespace

std::unique_ptr<Decoder> png_decoder(std::string_view bytes) {
  return std::make_unique<Png>(bytes);
}

std::string encode_png(const Picture& picture) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = picture.width;
  image.height = picture.height;
  image.format = picture.channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, 0);
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, picture.row(0), 0, nullptr) == 0)
    fail("cannot make a PNG of {} by {} pixels: {}", picture.width, picture.height, image.message);
  bytes.resize(size);
  return bytes;
}

}  // namespace weft::datasets
