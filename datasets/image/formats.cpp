#include "datasets/image/formats.h"

#include <weft/tensor/error.h>

#include <algorithm>
#include <array>

#include "io/files.h"

namespace weft::datasets {
namespace {

using namespace std::string_view_literals;

bool has_at(std::string_view bytes, std::size_t offset, std::string_view magic) {
  return bytes.size() > offset && bytes.substr(offset).starts_with(magic);
}

bool is_jpeg(std::string_view bytes) { return bytes.starts_with("\xFF\xD8\xFF"); }
bool is_png(std::string_view bytes) { return bytes.starts_with("\x89PNG"); }
bool is_webp(std::string_view bytes) {
  return bytes.starts_with("RIFF") && has_at(bytes, 8, "WEBP");
}
bool is_heic(std::string_view bytes) {
  return has_at(bytes, 4, "ftyphe") || has_at(bytes, 4, "ftypmif");
}
/// The last two are BigTIFF's.
bool is_tiff(std::string_view bytes) {
  constexpr std::array magics{"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv};
  return std::ranges::count(magics, bytes.substr(0, 4)) > 0;
}

const ImageFormat* find_format(const auto& is_wanted) {
  const std::span<const ImageFormat> all = image_formats();
  const auto found = std::ranges::find_if(all, is_wanted);
  return found == all.end() ? nullptr : &*found;
}

}  // namespace

std::span<const ImageFormat> image_formats() {
  static const std::array<ImageFormat, 5> formats{
      {{"JPEG", {".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".mpo"}, is_jpeg, jpeg_decoder},
       {"PNG", {".png", ".apng"}, is_png, png_decoder},
       {"WebP", {".webp"}, is_webp, webp_decoder, load_libwebp},
       {"TIFF", {".tif", ".tiff"}, is_tiff, tiff_decoder, load_libtiff},
       {"HEIC", {".heic", ".heif", ".hif"}, is_heic, heic_decoder, load_libheif}}};
  return formats;
}

const ImageFormat* format_with_extension(std::string_view extension) {
  return find_format([&](const ImageFormat& format) {
    return std::ranges::count(format.extensions, extension) > 0;
  });
}

const ImageFormat* format_of_bytes(std::string_view bytes) {
  return find_format([&](const ImageFormat& format) { return format.matches(bytes); });
}

ImageHeader header_of(const std::filesystem::path& path) try {
  constexpr std::size_t png_bits = 24;  // an offset in the header chunk, which comes first
  const std::string start = io::first_bytes(path, png_bits + 1);
  if (is_png(start) && start.size() > png_bits) return {.bits = start[png_bits]};
  return is_tiff(start) ? tiff_header(path) : ImageHeader();
} catch (const InputError&) {
  return {};
}

}  // namespace weft::datasets
