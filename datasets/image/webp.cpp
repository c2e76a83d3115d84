// WebP through libwebp: lossy or lossless, and the first frame of an animation.
#include "datasets/image/formats.h"
#include "optional_libraries.h"
#include "tensor/runtime/dynamic_library.h"

#if WEFT_HAS_WEBP

#include <webp/demux.h>

#include <algorithm>

namespace weft::datasets {
namespace {

struct LibWebp {
  DynamicLibrary library{"libwebpdemux.so.2"};  // which brings libwebp
  WEFT_IMPORT(WebPDemuxInternal);
  WEFT_IMPORT(WebPDemuxDelete);
  WEFT_IMPORT(WebPDemuxGetI);
  WEFT_IMPORT(WebPDemuxGetFrame);
  WEFT_IMPORT(WebPDemuxGetChunk);
  WEFT_IMPORT(WebPDecodeRGBInto);
  WEFT_IMPORT(WebPDecodeRGBAInto);
};

class WebpDecoder : public Decoder {
 public:
  explicit WebpDecoder(std::string bytes) : bytes_(std::move(bytes)) {
    const WebPData data{reinterpret_cast<const std::uint8_t*>(bytes_.data()), bytes_.size()};
    WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
    file_.reset(
        webp_.WebPDemuxInternal(&data, /*allow_partial=*/1, &state, WEBP_DEMUX_ABI_VERSION));
    if (state != WEBP_DEMUX_PARSE_ERROR && state != WEBP_DEMUX_DONE)
      fail<InputError>("it is cut off");
    if (!file_ || webp_.WebPDemuxGetFrame(file_.get(), 1, &frame_) == 0)
      fail<InputError>("it is a damaged WebP");
    // A lossless image of one colour takes a few dozen bytes.
    set_extent(webp_.WebPDemuxGetI(file_.get(), WEBP_FF_CANVAS_WIDTH),
               webp_.WebPDemuxGetI(file_.get(), WEBP_FF_CANVAS_HEIGHT), std::ssize(bytes_),
               1 << 20);
    read_orientation(chunk("EXIF"));
  }

 private:
  Region decode_stored(Box /*box*/, float /*downscale*/) override {
    // A frame may cover only a part of the canvas, and the rest is transparent.
    const bool is_whole = frame_.width == stored.width && frame_.height == stored.height;
    const bool is_opaque = is_whole && frame_.has_alpha == 0;
    Bitmap bitmap(stored, is_opaque ? 3 : 4);
    std::uint8_t* const end = bitmap.row(stored.height);
    if (!is_whole) std::fill(bitmap.row(0), end, 0);
    std::uint8_t* const corner = bitmap.row(frame_.y_offset) + frame_.x_offset * bitmap.channels;
    const auto decode = is_opaque ? webp_.WebPDecodeRGBInto : webp_.WebPDecodeRGBAInto;
    if (decode(frame_.fragment.bytes, frame_.fragment.size, corner, end - corner,
               stored.width * bitmap.channels) == nullptr)
      fail<InputError>("it is a damaged WebP");
    return {to_srgb(composite_on_white(std::move(bitmap)), chunk("ICCP"))};
  }

  std::string chunk(const char* name) const {
    WebPChunkIterator found{};
    if (webp_.WebPDemuxGetChunk(file_.get(), name, 1, &found) == 0) return "";
    return {found.chunk.bytes, found.chunk.bytes + found.chunk.size};
  }

  const LibWebp& webp_ = loaded<LibWebp>();
  std::string bytes_;
  std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> file_{nullptr, webp_.WebPDemuxDelete};
  WebPIterator frame_{};
};

}  // namespace

void load_libwebp() { loaded<LibWebp>(); }

std::unique_ptr<Decoder> webp_decoder(std::string&& bytes) {
  return std::make_unique<WebpDecoder>(std::move(bytes));
}

}  // namespace weft::datasets

#else

namespace weft::datasets {

void load_libwebp() { built_without("libwebp", "webp"); }
std::unique_ptr<Decoder> webp_decoder(std::string&& /*bytes*/) { built_without("libwebp", "webp"); }

}  // namespace weft::datasets

#endif
