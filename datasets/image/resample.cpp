// Antialiased resizing: a separable triangle or cubic filter, applied vertically and then
// horizontally.
#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "datasets/image/bitmap.h"

// Neither clone fuses a multiplication with an addition, so both give the same bits.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define WEFT_AVX2_CLONE [[gnu::target_clones("avx2", "default")]]
#else
#define WEFT_AVX2_CLONE
#endif

namespace weft::datasets {
namespace {

using Float4 [[gnu::vector_size(16)]] = float;

/// Keys's kernel with a = -0.5, which is Pillow's bicubic filter.
double cubic(double x) {
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

/// Along one axis: each result is a weighted sum of `taps` neighbours, from its `first` on.
struct Filter {
  Filter(float start, float extent, int size, int available, bool is_cubic) : first(size) {
    const double unit = formulas::Footprint<double>::of(0, size, start, extent).reach;
    const double reach = is_cubic ? 2 * unit : unit;
    taps = std::min(static_cast<int>(std::ceil(2 * reach)), available);
    weights.resize(Index{size} * taps);
    for (int i = 0; i < size; ++i) {
      const double centre = std::clamp(
          formulas::Footprint<double>::of(i, size, start, extent).centre, -0.5, available - 0.5);
      first[i] = std::clamp(static_cast<int>(std::floor(centre - reach + 1)), 0, available - taps);
      const auto weight = [&](int tap) {
        const double distance = std::abs(first[i] + tap - centre);
        return is_cubic ? cubic(distance / unit) : std::max(reach - distance, 0.0);
      };
      double total = 0;
      for (int tap = 0; tap < taps; ++tap) total += weight(tap);
      for (int tap = 0; tap < taps; ++tap)
        weights[Index{i} * taps + tap] = static_cast<float>(weight(tap) / total);
    }
  }

  int taps;
  std::vector<int> first;
  std::vector<float> weights;
};

/// The sums are in 256ths of a level, since twice as many of those fit in a register.
WEFT_AVX2_CLONE void blend_rows(const std::uint8_t* row, Index stride, const float* weights,
                                int taps, std::uint16_t* __restrict sums, float* __restrict line,
                                Index count) {
  std::fill_n(sums, count, 0);
  float total = 0;
  for (int tap = 0; tap < taps; ++tap, row += stride) {
    const auto weight = static_cast<std::uint16_t>(weights[tap] * 65535);
    total += static_cast<float>(weight);
    for (Index i = 0; weight > 0 && i < count; ++i) {
      const auto level = static_cast<std::uint16_t>(row[i] << 8);
      sums[i] += static_cast<std::uint32_t>(level) * weight >> 16;
    }
  }
  const float lost = static_cast<float>(taps - 1) / 2;  // on average, by rounding down
  const float scale = 256 / std::max(total, 1.0F);
  for (Index i = 0; i < count; ++i) line[i] = (static_cast<float>(sums[i]) + lost) * scale;
}

/// Works on four channels at a time, so both lines need three values of padding. A `Taps` other
/// than 0 specialises it for that many taps and for three channels.
template <int Taps>
void blend_columns(const float* line, const Filter& filter, const std::vector<Float4>& weights,
                   Index given_channels, float* out) {
  const Index taps = Taps > 0 ? Taps : filter.taps;
  const Index channels = Taps > 0 ? 3 : given_channels;
  const Float4* weight = weights.data();
  const int origin = filter.first.front();
  for (const int first : filter.first) {
    for (Index c = 0; c < channels; c += 4) {
      const auto term = [&, from = line + (first - origin) * channels + c](Index tap) {
        Float4 values;
        std::memcpy(&values, from + tap * channels, sizeof values);
        return weight[tap] * values;
      };
      Float4 total = term(0);
      for (Index tap = 1; tap < taps; ++tap) total += term(tap);
      std::memcpy(out + c, &total, sizeof total);
    }
    weight += taps;
    out += channels;
  }
}

WEFT_AVX2_CLONE void store_row(const float* line, std::uint8_t* __restrict levels, int from,
                               Index width, int to, std::uint8_t* __restrict out, Index plane) {
  for (Index i = 0; i < width * from; ++i)
    levels[i] = std::min(static_cast<int>(2 * line[i] + 1) >> 1, 255);
  if (from == 3 && to == 3) {
    for (Index x = 0; x < width; ++x) {
      out[x] = levels[3 * x];
      out[plane + x] = levels[3 * x + 1];
      out[2 * plane + x] = levels[3 * x + 2];
    }
  } else if (from == 3) {
    for (Index x = 0; x < width; ++x)
      out[x] =
          (299 * levels[3 * x] + 587 * levels[3 * x + 1] + 114 * levels[3 * x + 2] + 500) / 1000;
  } else {
    for (int c = 0; c < to; ++c) {
      for (Index x = 0; x < width; ++x) out[c * plane + x] = levels[from * x + c % from];
    }
  }
}

/// The fast path, from bytes to bytes, for weights that are not negative.
void resample_bytes(const Bitmap& bitmap, const Filter& down, const Filter& across, Extent size,
                    int channels, std::uint8_t* out) {
  const Index skipped = Index{across.first.front()} * bitmap.channels;
  const Index count = Index{across.first.back() + across.taps} * bitmap.channels - skipped;
  std::vector<std::uint16_t> sums(count);
  std::vector<float> wide(count + 3);
  std::vector<float> narrow(Index{size.width} * bitmap.channels + 3);
  std::vector<std::uint8_t> levels(narrow.size());
  std::vector<Float4> weights(across.weights.size());
  std::ranges::transform(across.weights, weights.begin(), [](float w) {
    return Float4{w, w, w, w};
  });
  constexpr std::array blends{blend_columns<0>, blend_columns<1>, blend_columns<2>,
                              blend_columns<3>, blend_columns<4>, blend_columns<5>};
  const auto blend =
      blends[bitmap.channels == 3 && across.taps < std::ssize(blends) ? across.taps : 0];
  for (Index y = 0; y < size.height; ++y) {
    blend_rows(bitmap.row(down.first[y]) + skipped, Index{bitmap.width} * bitmap.channels,
               &down.weights[y * down.taps], down.taps, sums.data(), wide.data(), count);
    blend(wide.data(), across, weights, bitmap.channels, narrow.data());
    store_row(narrow.data(), levels.data(), bitmap.channels, size.width, channels,
              out + y * size.width, Index{size.width} * size.height);
  }
}

/// The bitmap's values for black and white. An 8-bit file among 16-bit ones keeps its own range.
formulas::Interval range_for(const Bitmap& bitmap, const PixelFormat& format) {
  if (format.range && (bitmap.value_bytes > 1 || format.range->high <= 255)) return *format.range;
  return {0, bitmap.value_bytes == 1 ? 255.0 : bitmap.value_bytes == 2 ? 65535 : 1};
}

/// The general path, for any type of value, with no intermediate rounding.
void resample_floats(const Bitmap& bitmap, const Filter& down, const Filter& across, Extent size,
                     PixelFormat format, std::byte* out) {
  const Index from = bitmap.channels;
  const Index stride = bitmap.width * from;
  const formulas::Interval range = range_for(bitmap, format);
  std::vector<float> line(stride);
  for (Index y = 0; y < size.height; ++y) {
    std::ranges::fill(line, 0);
    bitmap.visit([&](const auto* values) {
      for (Index tap = 0; tap < down.taps; ++tap) {
        const auto* row = values + (down.first[y] + tap) * stride;
        const float weight = down.weights[y * down.taps + tap];
        for (Index i = 0; i < stride; ++i) line[i] += weight * row[i];
      }
    });
    for (Index x = 0; x < size.width; ++x) {
      const auto value = [&](Index c) {
        float total = 0;
        for (Index tap = 0; tap < across.taps; ++tap)
          total += across.weights[x * across.taps + tap] * line[(across.first[x] + tap) * from + c];
        return double{total};
      };
      for (Index c = 0; c < format.channels; ++c) {
        const double stored = from == 3 && format.channels == 1
                                  ? 0.299 * value(0) + 0.587 * value(1) + 0.114 * value(2)
                                  : value(c % from);
        const double scaled = (stored - range.low) / (range.high - range.low);
        const Index index = (c * size.height + y) * size.width + x;
        if (format.range) {
          reinterpret_cast<float*>(out)[index] = static_cast<float>(scaled);
        } else {
          out[index] = static_cast<std::byte>(std::lround(255 * std::clamp(scaled, 0.0, 1.0)));
        }
      }
    }
  }
}

}  // namespace

void resample(const Region& region, Box box, Extent size, PixelFormat format, std::byte* out,
              Interpolation interpolation) {
  const Bitmap& bitmap = region.bitmap;
  const bool is_cubic = interpolation == Interpolation::bicubic;
  const float scale = 1 / static_cast<float>(region.downscale);
  const Filter down((box.top - static_cast<float>(region.top)) * scale, box.height * scale,
                    size.height, bitmap.height, is_cubic);
  const Filter across((box.left - static_cast<float>(region.left)) * scale, box.width * scale,
                      size.width, bitmap.width, is_cubic);
  if (format.range || bitmap.value_bytes > 1 || is_cubic)
    return resample_floats(bitmap, down, across, size, format, out);
  resample_bytes(bitmap, down, across, size, static_cast<int>(format.channels),
                 reinterpret_cast<std::uint8_t*>(out));
}

}  // namespace weft::datasets
