#include "datasets/image/decoder.h"

#include <array>

#include "autograd/engine/tape.h"
#include "datasets/image/formats.h"
#include "io/files.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

using namespace std::string_view_literals;

/// An Exif orientation, as the steps that make stored pixels upright: flips, and then a transpose.
struct Orientation {
  explicit Orientation(int tag)
      : flips_x(tag == 2 || tag == 3 || tag == 7 || tag == 8),
        flips_y(tag == 3 || tag == 4 || tag == 6 || tag == 7),
        transposes(tag >= 5) {}

  bool flips_x;
  bool flips_y;
  bool transposes;
};

Region upright(Region region, Orientation steps, Extent stored) {
  const Bitmap& from = region.bitmap;
  Bitmap to(steps.transposes ? Extent{from.height, from.width} : Extent{from.width, from.height},
            from.channels, from.value_bytes);
  const Index bytes = from.pixel_bytes();
  for (int y = 0; y < from.height; ++y) {
    const std::uint8_t* row = from.row(steps.flips_y ? from.height - 1 - y : y);
    for (int x = 0; x < from.width; ++x) {
      const std::uint8_t* pixel = row + Index{steps.flips_x ? from.width - 1 - x : x} * bytes;
      std::uint8_t* out = steps.transposes ? to.row(x) + y * bytes : to.row(y) + x * bytes;
      for (int i = 0; i < 6 && i < bytes; ++i) out[i] = pixel[i];  // the bound unrolls the loop
      if (bytes > 6) std::copy_n(pixel, bytes, out);
    }
  }
  if (steps.flips_x) region.left = stored.width - region.left - from.width * region.downscale;
  if (steps.flips_y) region.top = stored.height - region.top - from.height * region.downscale;
  if (steps.transposes) std::swap(region.left, region.top);
  region.bitmap = std::move(to);
  return region;
}

std::unique_ptr<Decoder> decoder_for(std::string bytes) {
  if (const ImageFormat* format = format_of_bytes(bytes)) return format->open(std::move(bytes));
  if (bytes.empty()) fail<InputError>("it is empty");
  constexpr std::array<std::tuple<std::size_t, std::string_view, const char*>, 5> unsupported{
      {{0, "GIF8", "GIF"},
       {0, "BM", "BMP"},
       {4, "ftypavi", "AVIF"},
       {0, "\xFF\x0A", "JPEG XL"},
       {0, "<", "HTML or SVG"}}};
  for (const auto& [offset, magic, format] : unsupported) {
    if (bytes.size() > offset && std::string_view(bytes).substr(offset).starts_with(magic))
      fail<InputError>("it is {}, and weft reads JPEG, PNG, WebP, TIFF and HEIC", format);
  }
  fail<InputError>("it is not JPEG, PNG, WebP, TIFF or HEIC");
}

}  // namespace

Extent Decoder::extent() const {
  return Orientation(orientation).transposes ? Extent{stored.height, stored.width} : stored;
}

Region Decoder::decode(Box box, float downscale) {
  const Orientation steps(orientation);
  if (steps.transposes) box = {box.top, box.left, box.height, box.width};
  if (steps.flips_x) box.left = static_cast<float>(stored.width) - box.left - box.width;
  if (steps.flips_y) box.top = static_cast<float>(stored.height) - box.top - box.height;
  Region region = decode_stored(box, downscale);
  return orientation == 1 ? std::move(region) : upright(std::move(region), steps, stored);
}

void Decoder::set_extent(Index width, Index height, Index bytes, Index pixels_per_byte) {
  constexpr Index max_pixels = Index{1} << 28;
  if (width < 1 || height < 1) fail<InputError>("it has no pixels");
  if (width > max_pixels / height)
    fail<InputError>("it has {} by {} pixels, and the limit is {} in all", width, height,
                     max_pixels);
  if (width * height > bytes * pixels_per_byte)
    fail<InputError>("it is cut off: {} bytes cannot hold {} by {} pixels", bytes, width, height);
  stored = {static_cast<int>(width), static_cast<int>(height)};
}

// Exif data is a TIFF file. It starts with its byte order, and at byte 4 it has the offset of a
// directory of 12-byte entries.
void Decoder::read_orientation(std::string_view exif) {
  if (exif.starts_with("Exif\0\0"sv)) exif.remove_prefix(6);
  const auto number = [&](std::size_t offset, std::size_t size) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < size && offset + size <= exif.size(); ++i)
      value = value << 8 |
              static_cast<unsigned char>(exif[offset + (exif[0] == 'I' ? size - 1 - i : i)]);
    return value;
  };
  constexpr std::size_t orientation_tag = 0x112;
  constexpr std::size_t long_type = 4;
  const std::size_t directory = number(4, 4);
  for (std::size_t i = 0; i < number(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + 12 * i;
    if (number(entry, 2) != orientation_tag) continue;
    const std::size_t value = number(entry + 8, number(entry + 2, 2) == long_type ? 4 : 2);
    if (value >= 1 && value <= 8) orientation = static_cast<int>(value);
  }
}

Bitmap to_bitmap(const Tensor& image) {
  constexpr const char* rule = "an image must be u8 or f32 [channels, height, width]";
  if (!image.defined()) fail("{}, got an undefined tensor", rule);
  const Shape& shape = image.shape();
  const bool has_bytes = image.dtype() == DType::u8;
  if ((!has_bytes && image.dtype() != DType::f32) || image.ndim() != 3 || image.size() == 0 ||
      image.size() > INT32_MAX)
    fail("{}, got {} {}", rule, image.dtype(), shape);
  Bitmap bitmap({static_cast<int>(shape[2]), static_cast<int>(shape[1])},
                static_cast<int>(shape[0]), has_bytes ? 1 : 4);
  // This is a plain loop, since a kernel would start an OpenMP team for each thread of the loader.
  const Array host = array_of(image).to(Device::cpu());
  const Strides& strides = host.strides();
  bitmap.visit([&]<class Value>(Value* to) {
    for (Index y = 0; y < shape[1]; ++y, to += shape[2] * shape[0]) {
      for (Index c = 0; c < shape[0]; ++c) {
        const Value* from = host.data<Value>() + c * strides[0] + y * strides[1];
        for (Index x = 0; x < shape[2]; ++x) to[x * shape[0] + c] = from[x * strides[2]];
      }
    }
  });
  return bitmap;
}

std::unique_ptr<Decoder> open_image(Images::Item item) {
  constexpr std::int64_t max_file_bytes = 1 << 30;
  if (const auto* path = std::get_if<std::filesystem::path>(&item))
    return decoder_for(io::read_bytes(*path, max_file_bytes));
  if (const auto* bytes = std::get_if<std::vector<std::byte>>(&item))
    return decoder_for({reinterpret_cast<const char*>(bytes->data()), bytes->size()});
  return std::make_unique<Decoder>(to_bitmap(std::get<Tensor>(item)));
}

}  // namespace weft::datasets
