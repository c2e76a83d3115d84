#include "datasets/image/decoder.h"

#include <algorithm>
#include <array>

#include "tensor/fail.h"

namespace weft::datasets {
namespace {

using namespace std::string_view_literals;

/// What makes stored pixels upright: first the mirrors, and then the swap of the axes.
struct Turn {
  explicit Turn(int orientation)
      : mirrors_x(orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8),
        mirrors_y(orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7),
        swaps(orientation >= 5) {}

  bool mirrors_x;
  bool mirrors_y;
  bool swaps;
};

Patch upright(Patch patch, Turn turn, Extent stored) {
  const Picture& from = patch.picture;
  Picture to(turn.swaps ? Extent{from.height, from.width} : Extent{from.width, from.height},
             from.channels, from.value_bytes);
  const Index bytes = from.pixel_bytes();
  for (int y = 0; y < from.height; ++y) {
    const std::uint8_t* row = from.row(turn.mirrors_y ? from.height - 1 - y : y);
    for (int x = 0; x < from.width; ++x) {
      const std::uint8_t* pixel = row + Index{turn.mirrors_x ? from.width - 1 - x : x} * bytes;
      std::uint8_t* place = turn.swaps ? to.row(x) + y * bytes : to.row(y) + x * bytes;
      for (int i = 0; i < 6 && i < bytes; ++i) place[i] = pixel[i];  // a limit unrolls the loop
    }
  }
  if (turn.mirrors_x) patch.left = stored.width - patch.left - from.width * patch.shrink;
  if (turn.mirrors_y) patch.top = stored.height - patch.top - from.height * patch.shrink;
  if (turn.swaps) std::swap(patch.left, patch.top);
  patch.picture = std::move(to);
  return patch;
}

const char* other_format(std::string_view bytes) {
  struct Sign {
    std::size_t place;
    std::string_view bytes;
    const char* format;
  };
  constexpr std::array<Sign, 10> signs{{{0, "GIF8", "GIF"},
                                        {0, "BM", "BMP"},
                                        {0, "II*\0"sv, "TIFF or raw"},
                                        {0, "MM\0*"sv, "TIFF or raw"},
                                        {8, "WEBP", "WebP"},
                                        {4, "ftypavi", "AVIF"},
                                        {4, "ftyphe", "HEIC"},
                                        {4, "ftypmif", "HEIC"},
                                        {0, "\xFF\x0A", "JPEG XL"},
                                        {0, "<", "HTML or SVG"}}};
  for (const Sign& sign : signs) {
    if (bytes.size() > sign.place && bytes.substr(sign.place).starts_with(sign.bytes))
      return sign.format;
  }
  return nullptr;
}

}  // namespace

Extent Decoder::extent() const {
  return Turn(orientation).swaps ? Extent{stored.height, stored.width} : stored;
}

Patch Decoder::decode(Box box, float shrink) {
  const Turn turn(orientation);
  if (turn.swaps) box = {box.top, box.left, box.height, box.width};
  if (turn.mirrors_x) box.left = static_cast<float>(stored.width) - box.left - box.width;
  if (turn.mirrors_y) box.top = static_cast<float>(stored.height) - box.top - box.height;
  Patch patch = decode_stored(box, shrink);
  return orientation == 1 ? std::move(patch) : upright(std::move(patch), turn, stored);
}

void Decoder::set_extent(Index width, Index height, Index bytes, Index pixels_per_byte) {
  constexpr Index most_pixels = Index{1} << 28;
  if (width * height > most_pixels)
    fail<InputError>("it has {} by {} pixels, and the limit is {} in all", width, height,
                     most_pixels);
  if (width * height > bytes * pixels_per_byte)
    fail<InputError>("it is cut off: {} bytes cannot hold {} by {} pixels", bytes, width, height);
  stored = {static_cast<int>(width), static_cast<int>(height)};
}

// The block is a TIFF file: its order of bytes, and at 4 the place of a list of 12-byte entries.
void Decoder::read_orientation(std::string_view exif) {
  if (exif.starts_with("Exif\0\0"sv)) exif.remove_prefix(6);
  const auto number = [&](std::size_t place, std::size_t size) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < size && place + size <= exif.size(); ++i)
      value = value << 8 |
              static_cast<unsigned char>(exif[place + (exif[0] == 'I' ? size - 1 - i : i)]);
    return value;
  };
  constexpr std::size_t orientation_tag = 0x112;
  constexpr std::size_t of_four_bytes = 4;
  const std::size_t list = number(4, 4);
  for (std::size_t i = 0; i < number(list, 2); ++i) {
    const std::size_t entry = list + 2 + 12 * i;
    if (number(entry, 2) != orientation_tag) continue;
    const std::size_t value = number(entry + 8, number(entry + 2, 2) == of_four_bytes ? 4 : 2);
    if (value >= 1 && value <= 8) orientation = static_cast<int>(value);
  }
}

bool is_jpeg(std::string_view bytes) { return bytes.starts_with("\xFF\xD8\xFF"); }
bool is_png(std::string_view bytes) { return bytes.starts_with("\x89PNG"); }

std::unique_ptr<Decoder> decoder_for(std::string bytes) {
  if (is_jpeg(bytes)) return jpeg_decoder(std::move(bytes));
  if (is_png(bytes)) return png_decoder(bytes);
  if (bytes.empty()) fail<InputError>("it is empty");
  if (const char* format = other_format(bytes))
    fail<InputError>("it is {}, and weft reads JPEG and PNG", format);
  fail<InputError>("it is neither JPEG nor PNG");
}

}  // namespace weft::datasets
