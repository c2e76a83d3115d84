// libjpeg's error handlers must not return. These throw, which unwinds through its C frames.
#include <cstdio>  // before jpeglib.h, which needs FILE

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <algorithm>
#include <array>
#include <vector>

#include "datasets/image/formats.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

[[noreturn]] void throw_error(j_common_ptr jpeg) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  jpeg->err->format_message(jpeg, message.data());
  const bool has_run_out = jpeg->err->num_warnings > 0;
  fail<InputError>("{}", has_run_out ? "it is cut off" : message.data());
}

/// Stray bytes between segments and a missing end marker are common, and harm no pixel.
void on_message(j_common_ptr jpeg, int level) {
  if (level >= 0) return;
  const int code = jpeg->err->msg_code;
  if (code == JWRN_JPEG_EOF) ++jpeg->err->num_warnings;
  if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)
    throw_error(jpeg);
}

/// Each scan, however short, costs a pass over the image.
void limit_scans(j_common_ptr jpeg) {
  constexpr int max_scans = 256;
  if (reinterpret_cast<j_decompress_ptr>(jpeg)->input_scan_number > max_scans)
    fail<InputError>("it has more than {} scans, which is the limit", max_scans);
}

struct Decompressor : jpeg_decompress_struct {
  Decompressor() : jpeg_decompress_struct{} {
    err = jpeg_std_error(&errors);
    errors.error_exit = throw_error;
    errors.emit_message = on_message;
    jpeg_create_decompress(this);
    monitor.progress_monitor = limit_scans;
    progress = &monitor;
  }
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;
  ~Decompressor() { jpeg_destroy_decompress(this); }

  jpeg_error_mgr errors{};
  jpeg_progress_mgr monitor{};
};

/// The first index and the count of the downscaled pixels that cover an interval of the image, with
/// a margin for chroma upsampling.
std::pair<JDIMENSION, JDIMENSION> covering(float start, float extent, int factor, JDIMENSION size) {
  constexpr int margin = 3;
  const int last = static_cast<int>(size) - 1;
  const int first = std::clamp(static_cast<int>(start) / factor - margin, 0, last);
  return {first,
          std::clamp(static_cast<int>(start + extent) / factor + margin, first, last) + 1 - first};
}

class JpegDecoder : public Decoder {
 public:
  explicit JpegDecoder(std::string bytes) : bytes_(std::move(bytes)) {
    bytes_.resize(bytes_.find_last_not_of('\0') + 1);  // an interrupted download ends in zeros
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(bytes_.data()), bytes_.size());
    for (const int segment : {JPEG_APP0 + 1, JPEG_APP0 + 2})
      jpeg_save_markers(&jpeg_, segment, 0xFFFF);
    jpeg_read_header(&jpeg_, TRUE);
    // A block of 64 pixels takes at least a bit, except in arithmetic coding.
    set_extent(jpeg_.image_width, jpeg_.image_height, std::ssize(bytes_),
               jpeg_.arith_code != 0 ? 16384 : 1024);
    for (jpeg_saved_marker_ptr marker = jpeg_.marker_list; marker != nullptr;
         marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (!data.starts_with("Exif")) continue;
      read_orientation(data);
      break;
    }
    JOCTET* data = nullptr;
    if (unsigned size = 0; jpeg_read_icc_profile(&jpeg_, &data, &size) != 0) {
      const std::unique_ptr<JOCTET, decltype(&std::free)> owner(data, std::free);
      profile_.assign(data, data + size);
    }
  }

 private:
  Region decode_stored(Box box, float max_downscale) override {
    // Whether a file that lacks its end marker is cut off shows only in its last rows.
    const bool has_end =
        bytes_.ends_with("\xFF\xD9") ||
        memmem(jpeg_.src->next_input_byte, jpeg_.src->bytes_in_buffer, "\xFF\xD9", 2) != nullptr;
    if (!has_end && jpeg_.arith_code != 0) fail<InputError>("it is cut off");
    if (!has_end) box = {0, 0, static_cast<float>(stored.width), static_cast<float>(stored.height)};

    int downscale = 1;
    while (downscale < 8 && 2 * downscale <= max_downscale) downscale *= 2;
    jpeg_.scale_num = 1;
    jpeg_.scale_denom = downscale;
    if (jpeg_.out_color_space == JCS_UNKNOWN)
      fail<InputError>("it has {} channels", jpeg_.num_components);
    jpeg_start_decompress(&jpeg_);
    if (!has_end && lacks_scans()) fail<InputError>("it is cut off");
    auto [left, width] = covering(box.left, box.width, downscale, jpeg_.output_width);
    const auto [top, height] = covering(box.top, box.height, downscale, jpeg_.output_height);
    jpeg_crop_scanline(&jpeg_, &left, &width);
    if (top > 0) jpeg_skip_scanlines(&jpeg_, top);

    Bitmap bitmap({static_cast<int>(width), static_cast<int>(height)}, jpeg_.output_components);
    std::vector<JSAMPROW> rows(height);
    for (JDIMENSION y = 0; y < height; ++y) rows[y] = bitmap.row(y);
    for (JDIMENSION y = 0; y < height;) {
      const JDIMENSION got = jpeg_read_scanlines(&jpeg_, &rows[y], height - y);
      if (got == 0) fail<InputError>("it is cut off");
      y += got;
    }
    return {to_srgb(std::move(bitmap), profile_), static_cast<int>(left) * downscale,
            static_cast<int>(top) * downscale, downscale};
  }

  bool lacks_scans() const {
    for (int c = 0; jpeg_.progressive_mode != 0 && c < jpeg_.num_components; ++c) {
      if (std::ranges::count(jpeg_.coef_bits[c], 0) < DCTSIZE2) return true;
    }
    return false;
  }

  std::string bytes_;
  Decompressor jpeg_;
  std::string profile_;
};

}  // namespace

std::unique_ptr<Decoder> jpeg_decoder(std::string&& bytes) {
  return std::make_unique<JpegDecoder>(std::move(bytes));
}

}  // namespace weft::datasets
