// TIFF through libtiff: the first page, in strips or tiles. Grey, RGB and multi-band samples keep
// their values. libtiff converts all else, such as palettes and YCbCr, to 8-bit RGB.
#include "datasets/image/formats.h"
#include "optional_libraries.h"
#include "tensor/runtime/dynamic_library.h"

#if WEFT_HAS_TIFF

#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <fstream>
#include <sstream>

#include "io/text.h"

namespace weft::datasets {
namespace {

constexpr Index max_decoded_bytes = 1 << 30;
constexpr int max_bands = 1024;

struct LibTiff {
  DynamicLibrary library{"libtiff.so.6"};
  WEFT_IMPORT(TIFFOpenOptionsAlloc);
  WEFT_IMPORT(TIFFOpenOptionsFree);
  WEFT_IMPORT(TIFFOpenOptionsSetMaxSingleMemAlloc);
  WEFT_IMPORT(TIFFOpenOptionsSetErrorHandlerExtR);
  WEFT_IMPORT(TIFFOpenOptionsSetWarningHandlerExtR);
  WEFT_IMPORT(TIFFClientOpenExt);
  WEFT_IMPORT(TIFFClose);
  WEFT_IMPORT(TIFFGetFieldDefaulted);
  WEFT_IMPORT(TIFFReadDirectory);
  WEFT_IMPORT(TIFFIsTiled);
  WEFT_IMPORT(TIFFComputeStrip);
  WEFT_IMPORT(TIFFComputeTile);
  WEFT_IMPORT(TIFFReadEncodedStrip);
  WEFT_IMPORT(TIFFReadEncodedTile);
  WEFT_IMPORT(TIFFReadRGBAImageOriented);
};

/// An open file, and what libtiff has found wrong with it.
class TiffFile {
 public:
  explicit TiffFile(std::streambuf& bytes)
      : size(bytes.pubseekoff(0, std::ios::end, std::ios::in)), bytes_(bytes) {
    bytes.pubseekpos(0, std::ios::in);
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(
        lib.TIFFOpenOptionsAlloc(), lib.TIFFOpenOptionsFree);
    lib.TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), max_decoded_bytes);
    lib.TIFFOpenOptionsSetErrorHandlerExtR(options.get(), on_error, this);
    lib.TIFFOpenOptionsSetWarningHandlerExtR(options.get(), on_warning, this);
    handle_.reset(lib.TIFFClientOpenExt(
        "TIFF", "rm", this, read, [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; }, seek,
        [](thandle_t) { return 0; }, [](thandle_t file) -> toff_t { return of(file).size; },
        nullptr, nullptr, options.get()));
    if (!handle_) check(false);
    error_.clear();  // a damaged tag that libtiff has left out harms no pixel
  }
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;

  TIFF* get() const { return handle_.get(); }

  /// `Value` must be the type that libtiff has for the tag.
  template <class Value>
  Value field(std::uint32_t tag, Value otherwise = 0) const {
    lib.TIFFGetFieldDefaulted(get(), tag, &otherwise);
    return otherwise;
  }
  template <class Count, class Value>
  std::span<const Value> list(std::uint32_t tag) const {
    Count count = 0;
    const Value* values = nullptr;
    lib.TIFFGetFieldDefaulted(get(), tag, &count, &values);
    return {values, values == nullptr ? 0 : std::size_t{count}};
  }

  /// Throws if a call has failed, or libtiff has reported an error.
  void check(bool has_succeeded) const {
    if (has_succeeded && error_.empty()) return;
    if (has_run_out_) fail<InputError>("it is cut off");
    fail<InputError>("it is a damaged or unsupported TIFF ({})", io::printable(error_));
  }

  const LibTiff& lib = loaded<LibTiff>();
  const Index size;

 private:
  static TiffFile& of(void* file) { return *static_cast<TiffFile*>(file); }

  static tmsize_t read(thandle_t file, void* to, tmsize_t count) {
    const tmsize_t got = of(file).bytes_.sgetn(static_cast<char*>(to), count);
    of(file).has_run_out_ |= got < count;
    return got;
  }
  static toff_t seek(thandle_t file, toff_t offset, int whence) {
    const auto from = whence == SEEK_SET   ? std::ios::beg
                      : whence == SEEK_CUR ? std::ios::cur
                                           : std::ios::end;
    const std::streamoff position =
        offset > static_cast<toff_t>(of(file).size)
            ? std::streampos(-1)
            : of(file).bytes_.pubseekoff(static_cast<std::streamoff>(offset), from, std::ios::in);
    of(file).has_run_out_ |= position < 0;
    return position;
  }
  [[gnu::format(printf, 4, 0)]] static int on_error(TIFF* /*tiff*/, void* file,
                                                    const char* /*module*/, const char* format,
                                                    va_list values) {
    std::array<char, 200> message{};
    std::vsnprintf(message.data(), message.size(), format, values);
    if (of(file).error_.empty()) of(file).error_ = message.data();
    return 1;
  }
  /// For libjpeg, damaged pixels are only worth a warning.
  [[gnu::format(printf, 4, 0)]] static int on_warning(TIFF* tiff, void* file, const char* module,
                                                      const char* format, va_list values) {
    const bool is_damage = module != nullptr && std::string_view(module) == "JPEGLib";
    return is_damage ? on_error(tiff, file, module, format, values) : 1;
  }

  std::streambuf& bytes_;
  std::string error_;
  bool has_run_out_ = false;
  std::unique_ptr<TIFF, void (*)(TIFF*)> handle_{nullptr, lib.TIFFClose};
};

/// How a page stores its pixels.
struct Layout {
  explicit Layout(const TiffFile& file)
      : width(file.field<std::uint32_t>(TIFFTAG_IMAGEWIDTH)),
        height(file.field<std::uint32_t>(TIFFTAG_IMAGELENGTH)),
        is_tiled(file.lib.TIFFIsTiled(file.get()) != 0),
        block_width(is_tiled ? file.field<std::uint32_t>(TIFFTAG_TILEWIDTH) : width),
        block_height(
            is_tiled ? file.field<std::uint32_t>(TIFFTAG_TILELENGTH)
                     : std::min<Index>(file.field<std::uint32_t>(TIFFTAG_ROWSPERSTRIP), height)),
        samples(file.field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL)),
        planes(file.field<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? samples
                                                                                        : 1),
        bits(file.field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE)),
        type(file.field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT)),
        colours(file.field<std::uint16_t>(TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK)) {
    if (type == SAMPLEFORMAT_VOID) type = SAMPLEFORMAT_UINT;
    const auto extras = file.list<std::uint16_t, std::uint16_t>(TIFFTAG_EXTRASAMPLES);
    if (extras.size() == 1 && samples == (colours == PHOTOMETRIC_RGB ? 4 : 2) && bits % 8 == 0)
      alpha = extras[0];
  }

  bool has_alpha() const { return alpha != EXTRASAMPLE_UNSPECIFIED; }
  bool is_cmyk() const {
    return colours == PHOTOMETRIC_SEPARATED && samples == 4 && value_bytes() == 1;
  }
  /// Whether the samples are read as they are, and not through libtiff's conversion to RGBA.
  bool is_direct() const { return bits >= 8 && (colours <= PHOTOMETRIC_RGB || is_cmyk()); }
  int value_bytes() const { return type != SAMPLEFORMAT_UINT || bits > 16 ? 4 : (bits + 7) / 8; }
  int channels() const { return !is_direct() || is_cmyk() ? 3 : samples - (has_alpha() ? 1 : 0); }

  Index width;
  Index height;
  bool is_tiled;
  Index block_width;  // a block is a strip or a tile
  Index block_height;
  int samples;
  int planes;
  int bits;
  int type;
  int colours;
  int alpha = EXTRASAMPLE_UNSPECIFIED;  // any other extra sample is a band
};

/// Converts the first samples of a row.
using Unpack = void (*)(const std::uint8_t* row, int bits, std::span<float> out);

/// Infinities become NaN. The bound keeps later arithmetic finite.
template <class Stored>
void unpack_whole(const std::uint8_t* row, int /*bits*/, std::span<float> out) {
  for (std::size_t i = 0; i < out.size(); ++i) {
    Stored stored;
    std::memcpy(&stored, row + i * sizeof stored, sizeof stored);
    const auto value = static_cast<double>(stored);
    out[i] = std::isfinite(value) ? static_cast<float>(std::clamp(value, -1e18, 1e18)) : NAN;
  }
}

/// For 9 to 15 bits, which are packed with the highest first.
void unpack_bits(const std::uint8_t* row, int bits, std::span<float> out) {
  std::uint32_t pending = 0;
  int count = 0;
  for (float& value : out) {
    for (; count < bits; count += 8) pending = pending << 8 | *row++;
    count -= bits;
    value = static_cast<float>(pending >> count & ((1U << bits) - 1));
  }
}

Unpack unpack_for(const Layout& layout) {
  constexpr std::array<std::tuple<int, int, Unpack>, 8> whole{
      {{SAMPLEFORMAT_UINT, 8, unpack_whole<std::uint8_t>},
       {SAMPLEFORMAT_UINT, 16, unpack_whole<std::uint16_t>},
       {SAMPLEFORMAT_UINT, 32, unpack_whole<std::uint32_t>},
       {SAMPLEFORMAT_INT, 8, unpack_whole<std::int8_t>},
       {SAMPLEFORMAT_INT, 16, unpack_whole<std::int16_t>},
       {SAMPLEFORMAT_INT, 32, unpack_whole<std::int32_t>},
       {SAMPLEFORMAT_IEEEFP, 32, unpack_whole<float>},
       {SAMPLEFORMAT_IEEEFP, 64, unpack_whole<double>}}};
  for (const auto& [type, bits, unpack] : whole) {
    if (type == layout.type && bits == layout.bits) return unpack;
  }
  if (layout.type == SAMPLEFORMAT_UINT && layout.bits < 16) return unpack_bits;
  fail<InputError>("its {}-bit samples are not integers of up to 32 bits, float32 or float64",
                   layout.bits);
}

/// NaN marks missing data. It becomes the image's lowest value.
void fill_missing(std::span<float> values) {
  float lowest = NAN;
  for (const float value : values) lowest = std::fmin(lowest, value);
  std::ranges::replace_if(
      values, [](float value) { return std::isnan(value); }, std::isnan(lowest) ? 0 : lowest);
}

void invert(const Bitmap& bitmap, int white, int step) {
  bitmap.visit([&](auto* values) {
    for (Index i = 0; i < bitmap.pixels() * bitmap.channels; i += step) {
      // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it assumes no planes
      values[i] = white - values[i];
    }
  });
}

class TiffDecoder : public Decoder {
 public:
  explicit TiffDecoder(std::string bytes) : bytes_(std::move(bytes), std::ios::in) {
    const bool is_compressed = file_.field<std::uint16_t>(TIFFTAG_COMPRESSION) != COMPRESSION_NONE;
    set_extent(layout_.width, layout_.height, file_.size, is_compressed ? 1 << 16 : 8);
    if (layout_.samples > max_bands)
      fail<InputError>("it has {} bands, and the limit is {}", layout_.samples, max_bands);
    const auto padded = [](Index size, Index block) {
      return std::ceil(static_cast<double>(size) / static_cast<double>(block)) *
             static_cast<double>(block);
    };
    file_.check(layout_.block_width > 0 && layout_.block_height > 0 && layout_.samples > 0);
    if (padded(layout_.width, layout_.block_width) * padded(layout_.height, layout_.block_height) *
            layout_.samples * std::max(layout_.value_bytes(), layout_.bits / 8) >
        max_decoded_bytes)
      fail<InputError>("its pixels take more than {} MiB, which is the limit",
                       max_decoded_bytes >> 20);
    if (const int tag = file_.field<std::uint16_t>(TIFFTAG_ORIENTATION); tag >= 1 && tag <= 8)
      orientation = tag;
  }

 private:
  Region decode_stored(Box /*box*/, float /*downscale*/) override {
    Bitmap bitmap = layout_.is_direct() ? read_directly() : read_as_rgb();
    const bool is_picture = layout_.channels() == 1 || layout_.channels() == 3;
    if (!is_picture || bitmap.value_bytes == 4) return {std::move(bitmap)};
    const auto profile = file_.list<std::uint32_t, char>(TIFFTAG_ICCPROFILE);
    return {to_srgb(std::move(bitmap), {profile.begin(), profile.end()})};
  }

  /// Asking for the file's own orientation leaves the rows as they are stored.
  Bitmap read_as_rgb() const {
    Bitmap rgba(stored, 4);
    file_.check(file_.lib.TIFFReadRGBAImageOriented(file_.get(), stored.width, stored.height,
                                                    rgba.row<std::uint32_t>(0), orientation,
                                                    /*stop on error*/ 1) != 0);
    return composite_on_white(std::move(rgba), /*is_premultiplied=*/true);
  }

  Bitmap read_directly() const {
    Bitmap bitmap(stored, layout_.samples, layout_.value_bytes());
    for (int plane = 0; plane < layout_.planes; ++plane) {
      for (Index top = 0; top < layout_.height; top += layout_.block_height) {
        for (Index left = 0; left < layout_.width; left += layout_.block_width)
          read_block(plane, top, left, bitmap);
      }
    }
    if (bitmap.value_bytes == 4) {
      fill_missing(std::span(bitmap.row<float>(0), bitmap.pixels() * bitmap.channels));
    } else if (layout_.is_cmyk() || layout_.colours == PHOTOMETRIC_MINISWHITE) {
      invert(bitmap, (1 << layout_.bits) - 1, layout_.has_alpha() ? 2 : 1);
    }
    if (!layout_.has_alpha()) return bitmap;
    return composite_on_white(std::move(bitmap), layout_.alpha == EXTRASAMPLE_ASSOCALPHA);
  }

  void read_block(int plane, Index top, Index left, const Bitmap& bitmap) const {
    const Unpack unpack = unpack_for(layout_);
    const int samples = layout_.samples / layout_.planes;
    const Index row_bytes = (layout_.block_width * samples * layout_.bits + 7) / 8;
    const Index rows = std::min(layout_.block_height, layout_.height - top);
    const Index size = row_bytes * (layout_.is_tiled ? layout_.block_height : rows);
    const auto block = std::make_unique_for_overwrite<Bitmap::Values>(size);
    const LibTiff& lib = file_.lib;
    TIFF* tiff = file_.get();
    const auto read = layout_.is_tiled ? lib.TIFFReadEncodedTile : lib.TIFFReadEncodedStrip;
    const std::uint32_t index = layout_.is_tiled ? lib.TIFFComputeTile(tiff, left, top, 0, plane)
                                                 : lib.TIFFComputeStrip(tiff, top, plane);
    file_.check(read(tiff, index, block.get(), size) == size);

    std::vector<float> line(std::min(layout_.block_width, layout_.width - left) * samples);
    bitmap.visit([&]<class Value>(Value* /*values*/) {
      const bool is_alike =
          std::is_integral_v<Value> && layout_.planes == 1 && layout_.bits == 8 * sizeof(Value);
      for (Index y = 0; y < rows; ++y) {
        Value* to = bitmap.row<Value>(top + y) + left * layout_.samples + plane;
        if (is_alike) {
          std::memcpy(to, &block[y * row_bytes], line.size() * sizeof(Value));
          continue;
        }
        unpack(&block[y * row_bytes], layout_.bits, line);
        for (std::size_t i = 0; i < line.size(); ++i)
          to[i * layout_.planes] = static_cast<Value>(line[i]);
      }
    });
  }

  std::stringbuf bytes_;
  TiffFile file_{bytes_};
  Layout layout_{file_};
};

}  // namespace

void load_libtiff() { loaded<LibTiff>(); }

std::unique_ptr<Decoder> tiff_decoder(std::string&& bytes) {
  return std::make_unique<TiffDecoder>(std::move(bytes));
}

ImageHeader tiff_header(const std::filesystem::path& path) {
  std::filebuf bytes;
  bytes.open(path, std::ios::in | std::ios::binary);
  const TiffFile file(bytes);
  const Layout first(file);
  if (first.samples > max_bands) return {};
  // A smaller page is a thumbnail, or a level of a pyramid.
  return {.bits = first.is_direct() ? 8 * first.value_bytes() : 8,
          .channels = first.channels(),
          .has_more_pages =
              file.lib.TIFFReadDirectory(file.get()) != 0 && Layout(file).width >= first.width};
}

}  // namespace weft::datasets

#else

namespace weft::datasets {

void load_libtiff() { built_without("libtiff", "tiff"); }
std::unique_ptr<Decoder> tiff_decoder(std::string&& /*bytes*/) { built_without("libtiff", "tiff"); }
ImageHeader tiff_header(const std::filesystem::path& /*path*/) { built_without("libtiff", "tiff"); }

}  // namespace weft::datasets

#endif
