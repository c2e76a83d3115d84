// A triangular filter, first down the columns and then along the rows.
#include <algorithm>
#include <cstring>
#include <vector>

#include "datasets/picture.h"

// Neither clone fuses a multiplication with an addition, so both give the same bits.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define WEFT_WIDE_IF_POSSIBLE [[gnu::target_clones("avx2", "default")]]
#else
#define WEFT_WIDE_IF_POSSIBLE
#endif

namespace weft::datasets {
namespace {

/// Along one axis: each result is a weighted sum of `taps` neighbours, from its `first` on.
struct Filter {
  Filter(float start, float extent, int size, int available) : first(size) {
    const double reach = formulas::Footprint<double>::of(0, size, start, extent).reach;
    taps = std::min(static_cast<int>(std::ceil(2 * reach)), available);
    weights.resize(Index{size} * taps);
    for (int i = 0; i < size; ++i) {
      const double centre = std::clamp(
          formulas::Footprint<double>::of(i, size, start, extent).centre, -0.5, available - 0.5);
      first[i] = std::clamp(static_cast<int>(std::floor(centre - reach + 1)), 0, available - taps);
      const auto weight = [&](int tap) {
        return std::max(reach - std::abs(first[i] + tap - centre), 0.0);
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

WEFT_WIDE_IF_POSSIBLE void blend_rows(const std::uint8_t* row, Index stride, const float* weights,
                                      int taps, float* __restrict line, Index count) {
  for (Index i = 0; i < count; ++i) line[i] = weights[0] * static_cast<float>(row[i]);
  for (int tap = 1; tap < taps; ++tap) {
    const float weight = weights[tap];
    row += stride;
    for (Index i = 0; weight > 0 && i < count; ++i) line[i] += weight * static_cast<float>(row[i]);
  }
}

/// Four channels at a time, so both lines need room for three values more. `Taps` is 0 for any.
template <int Taps>
void blend_columns(const float* line, const Filter& filter, int channels, float* out) {
  using Four [[gnu::vector_size(16)]] = float;
  const int taps = Taps > 0 ? Taps : filter.taps;
  const float* weights = filter.weights.data();
  const int origin = filter.first.front();
  for (const int first : filter.first) {
    for (int c = 0; c < channels; c += 4) {
      const float* from = line + Index{first - origin} * channels + c;
      Four total{};
      for (int tap = 0; tap < taps; ++tap) {
        Four values;
        std::memcpy(&values, from + Index{tap} * channels, sizeof values);
        total += weights[tap] * values;
      }
      std::memcpy(out + c, &total, sizeof total);
    }
    weights += taps;
    out += channels;
  }
}

std::uint8_t rounded(float level) {
  return static_cast<std::uint8_t>(std::min(static_cast<int>(level + 0.5F), 255));
}  // NOLINT(bugprone-incorrect-roundings): never negative

WEFT_WIDE_IF_POSSIBLE void store_row(const float* line, int from, Index width, int to,
                                     std::uint8_t* __restrict out, Index plane) {
  if (from == 3 && to == 3) {
    for (Index x = 0; x < width; ++x) {
      out[x] = rounded(line[3 * x]);
      out[plane + x] = rounded(line[3 * x + 1]);
      out[2 * plane + x] = rounded(line[3 * x + 2]);
    }
  } else if (from == 3) {
    for (Index x = 0; x < width; ++x)
      out[x] = rounded(0.299F * line[3 * x] + 0.587F * line[3 * x + 1] + 0.114F * line[3 * x + 2]);
  } else {
    for (int c = 0; c < to; ++c) {
      for (Index x = 0; x < width; ++x) out[c * plane + x] = rounded(line[from * x + c % from]);
    }
  }
}

}  // namespace

void resample(const Patch& patch, Box box, Extent size, int channels, std::uint8_t* out) {
  const Picture& picture = patch.picture;
  const float scale = 1 / static_cast<float>(patch.shrink);
  const Filter down((box.top - static_cast<float>(patch.top)) * scale, box.height * scale,
                    size.height, picture.height);
  const Filter across((box.left - static_cast<float>(patch.left)) * scale, box.width * scale,
                      size.width, picture.width);
  const Index skipped = Index{across.first.front()} * picture.channels;
  const Index count = Index{across.first.back() + across.taps} * picture.channels - skipped;
  std::vector<float> wide(count + 3);
  std::vector<float> narrow(Index{size.width} * picture.channels + 3);
  const auto blend = across.taps == 2   ? blend_columns<2>
                     : across.taps == 3 ? blend_columns<3>
                     : across.taps == 4 ? blend_columns<4>
                                        : blend_columns<0>;
  for (Index y = 0; y < size.height; ++y) {
    blend_rows(picture.row(down.first[y]) + skipped, Index{picture.width} * picture.channels,
               &down.weights[y * down.taps], down.taps, wide.data(), count);
    blend(wide.data(), across, picture.channels, narrow.data());
    store_row(narrow.data(), picture.channels, size.width, channels, out + y * size.width,
              Index{size.width} * size.height);
  }
}

}  // namespace weft::datasets
