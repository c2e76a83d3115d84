// HEIC through libheif: the primary image, in 8 bits. libheif applies the file's own rotation and
// mirroring, which its Exif orientation only repeats.
#include "datasets/image/formats.h"
#include "optional_libraries.h"
#include "tensor/runtime/dynamic_library.h"

#if WEFT_HAS_HEIF

#include <libheif/heif.h>

#include <algorithm>

#include "io/text.h"
#include "tensor/on_exit.h"

namespace weft::datasets {
namespace {

struct LibHeif {
  LibHeif() {
    heif_init(nullptr);
    if (heif_have_decoder_for_format(heif_compression_HEVC) == 0)
      fail<Unavailable>("libheif has no HEVC decoder; install libheif-plugin-libde265");
  }

  DynamicLibrary library{"libheif.so.1"};
  WEFT_IMPORT(heif_init);
  WEFT_IMPORT(heif_have_decoder_for_format);
  WEFT_IMPORT(heif_context_alloc);
  WEFT_IMPORT(heif_context_free);
  WEFT_IMPORT(heif_context_read_from_memory_without_copy);
  WEFT_IMPORT(heif_context_get_primary_image_handle);
  WEFT_IMPORT(heif_context_set_max_decoding_threads);
  WEFT_IMPORT(heif_context_set_maximum_image_size_limit);
  WEFT_IMPORT(heif_image_handle_release);
  WEFT_IMPORT(heif_image_handle_get_width);
  WEFT_IMPORT(heif_image_handle_get_height);
  WEFT_IMPORT(heif_image_handle_has_alpha_channel);
  WEFT_IMPORT(heif_image_handle_is_premultiplied_alpha);
  WEFT_IMPORT(heif_image_handle_get_raw_color_profile_size);
  WEFT_IMPORT(heif_image_handle_get_raw_color_profile);
  WEFT_IMPORT(heif_image_handle_get_nclx_color_profile);
  WEFT_IMPORT(heif_nclx_color_profile_free);
  WEFT_IMPORT(heif_decode_image);
  WEFT_IMPORT(heif_image_release);
  WEFT_IMPORT(heif_image_get_width);
  WEFT_IMPORT(heif_image_get_height);
  WEFT_IMPORT(heif_image_get_plane_readonly);
};

void check(const heif_error& error) {
  if (error.code == heif_error_Ok) return;
  if (error.subcode == heif_suberror_End_of_data) fail<InputError>("it is cut off");
  fail<InputError>("it is a damaged or unsupported HEIC ({})", io::printable(error.message));
}

class HeicDecoder : public Decoder {
 public:
  explicit HeicDecoder(std::string bytes) : bytes_(std::move(bytes)) {
    heif_.heif_context_set_max_decoding_threads(file_.get(), 0);  // the loader has its own
    check(heif_.heif_context_read_from_memory_without_copy(file_.get(), bytes_.data(),
                                                           bytes_.size(), nullptr));
    heif_image_handle* primary = nullptr;
    check(heif_.heif_context_get_primary_image_handle(file_.get(), &primary));
    image_.reset(primary);
    set_extent(heif_.heif_image_handle_get_width(primary),
               heif_.heif_image_handle_get_height(primary), std::ssize(bytes_), 1 << 16);
    // The coded image may claim another size than the header, and is then cropped.
    heif_.heif_context_set_maximum_image_size_limit(file_.get(),
                                                    std::max(stored.width, stored.height) + 4096);
  }

 private:
  Region decode_stored(Box /*box*/, float /*downscale*/) override {
    const bool has_alpha = heif_.heif_image_handle_has_alpha_channel(image_.get()) != 0;
    heif_image* pixels = nullptr;
    check(heif_.heif_decode_image(
        image_.get(), &pixels, heif_colorspace_RGB,
        has_alpha ? heif_chroma_interleaved_RGBA : heif_chroma_interleaved_RGB, nullptr));
    const OnExit cleanup([&] { heif_.heif_image_release(pixels); });
    int stride = 0;
    const std::uint8_t* rows =
        heif_.heif_image_get_plane_readonly(pixels, heif_channel_interleaved, &stride);
    if (rows == nullptr ||
        heif_.heif_image_get_width(pixels, heif_channel_interleaved) != stored.width ||
        heif_.heif_image_get_height(pixels, heif_channel_interleaved) != stored.height)
      fail<InputError>("it is a damaged HEIC (its header and its pixels differ in size)");

    Bitmap bitmap(stored, has_alpha ? 4 : 3);
    for (Index y = 0; y < stored.height; ++y)
      std::copy_n(rows + y * stride, stored.width * bitmap.channels, bitmap.row(y));
    const bool is_premultiplied = heif_.heif_image_handle_is_premultiplied_alpha(image_.get()) != 0;
    return {to_srgb(composite_on_white(std::move(bitmap), is_premultiplied), profile())};
  }

  /// The file has an ICC profile, or names its primaries.
  std::string profile() const {
    std::string icc(heif_.heif_image_handle_get_raw_color_profile_size(image_.get()), 0);
    if (!icc.empty()) {
      check(heif_.heif_image_handle_get_raw_color_profile(image_.get(), icc.data()));
      return icc;
    }
    heif_color_profile_nclx* named = nullptr;
    if (heif_.heif_image_handle_get_nclx_color_profile(image_.get(), &named).code != heif_error_Ok)
      return "";
    const OnExit cleanup([&] { heif_.heif_nclx_color_profile_free(named); });
    if (named->color_primaries <= heif_color_primaries_unspecified) return "";  // they are sRGB's
    return profile_with({named->color_primary_red_x, named->color_primary_red_y},
                        {named->color_primary_green_x, named->color_primary_green_y},
                        {named->color_primary_blue_x, named->color_primary_blue_y},
                        {named->color_primary_white_x, named->color_primary_white_y});
  }

  template <class T>
  using Owned = std::unique_ptr<T, void (*)(T*)>;

  const LibHeif& heif_ = loaded<LibHeif>();
  std::string bytes_;
  Owned<heif_context> file_{heif_.heif_context_alloc(), heif_.heif_context_free};
  Owned<const heif_image_handle> image_{nullptr, heif_.heif_image_handle_release};
};

}  // namespace

void load_libheif() { loaded<LibHeif>(); }

std::unique_ptr<Decoder> heic_decoder(std::string&& bytes) {
  return std::make_unique<HeicDecoder>(std::move(bytes));
}

}  // namespace weft::datasets

#else

namespace weft::datasets {

void load_libheif() { built_without("libheif", "heif"); }
std::unique_ptr<Decoder> heic_decoder(std::string&& /*bytes*/) { built_without("libheif", "heif"); }

}  // namespace weft::datasets

#endif
