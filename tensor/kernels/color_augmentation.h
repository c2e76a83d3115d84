// Colour jitter, greyscale, blur and solarising, as torchvision defines them, for every backend.
#pragma once

#include <array>

#include "tensor/kernels/image_view.h"

namespace weft::formulas {

/// Those fields of `datasets::Augmentation`, in a form that a kernel can take.
struct ColorRecipe {
  double jitter_probability;
  Interval brightness;
  Interval contrast;
  Interval saturation;
  Interval hue;
  double grey_probability;
  double blur_probability;
  Interval blur_sigma;
  int blur_radius;
  double solarize_probability;
  std::array<ChannelStats, 3> stats;
};

/// A Gaussian blur along an axis of `size` pixels that lie `step` apart, reflected at the edges.
template <class T>
struct BlurPass {
  const T* from;
  T* to;
  Index values;
  int size;
  Index step;
  int radius;
  T sigma;

  /// Calls `tap(distance, weight)` from distance 1 on. Returns the sum of both sides' weights and
  /// the centre's, which is 1.
  template <class Tap>
  WEFT_PORTABLE T taps(const Tap& tap) const {
    constexpr T negligible = sizeof(T) == 4 ? 1e-9 : 1e-18;
    const T decay = exp(T(-0.5) / (sigma * sigma));
    T weights = 1;
    T weight = 1;  // decay to the power of k²
    T ratio = decay;
    for (int k = 1; k <= radius && weight * ratio > negligible; ++k) {
      weight *= ratio;
      ratio *= decay * decay;
      tap(k, weight);
      weights += 2 * weight;
    }
    return weights;
  }

  WEFT_PORTABLE int mirrored(int index) const {
    return index < 0 ? -index : index < size ? index : 2 * (size - 1) - index;
  }

  WEFT_PORTABLE T blurred(Index i) const {
    const auto index = static_cast<int>(i / step % size);
    const T* line = from + (i - index * step);
    T total = from[i];
    const T weights = taps([&](int k, T weight) {
      total += weight * (line[mirrored(index - k) * step] + line[mirrored(index + k) * step]);
    });
    return total / weights;
  }
};

/// One view, as [height, width, channels] in [0, 1], with one channel or three. Its `team` of
/// threads shares each of these loops, and returns when the loop is done: `each(count, body)`,
/// `each(height, width, body)`, `sum(count, term)` and `blur(pass)`.
template <class T, class Team>
struct ColorView {
  Team team;
  T* values;
  T* scratch;  ///< of the same size, for the blur
  int height;
  int width;
  int channels;

  WEFT_PORTABLE Index pixels() const { return Index{height} * width; }
  // Unlike fmin and fmax, these vectorise.
  WEFT_PORTABLE static T lesser(T a, T b) { return a < b ? a : b; }
  WEFT_PORTABLE static T greater(T a, T b) { return a > b ? a : b; }
  WEFT_PORTABLE static T clamped(T value) { return lesser(greater(value, 0), 1); }

  WEFT_PORTABLE T grey(Index pixel) const {
    const T* p = values + pixel * channels;
    return channels == 1 ? p[0] : T(0.2989) * p[0] + T(0.587) * p[1] + T(0.114) * p[2];
  }

  /// Scales each value's distance from `base(pixel)`.
  template <class Base>
  WEFT_PORTABLE void blend_with(T factor, const Base& base) const {
    team.each(pixels(), [&](Index pixel) {
      const T from = base(pixel);
      T* p = values + pixel * channels;
      for (int c = 0; c < channels; ++c) p[c] = clamped(factor * p[c] + (1 - factor) * from);
    });
  }

  WEFT_PORTABLE void brighten(T factor) const {
    blend_with(factor, [](Index) { return T(0); });
  }
  WEFT_PORTABLE void contrast(T factor) const {
    const auto mean = T(team.sum(pixels(), [&](Index i) { return grey(i); }) / double(pixels()));
    blend_with(factor, [mean](Index) { return mean; });
  }
  WEFT_PORTABLE void saturate(T factor) const {
    if (channels == 3) blend_with(factor, [&](Index pixel) { return grey(pixel); });
  }

  /// Rotates each colour's hue in HSV, which keeps its largest and smallest value.
  WEFT_PORTABLE void shift_hue(T turns) const {
    team.each(channels == 3 ? pixels() : 0, [&](Index pixel) {
      T* p = values + pixel * 3;
      const T high = greater(p[0], greater(p[1], p[2]));
      const T range = high - lesser(p[0], lesser(p[1], p[2]));
      const T corner = high == p[0] ? 0 : high == p[1] ? 2 : 4;
      const T rise = high == p[0] ? p[1] - p[2] : high == p[1] ? p[2] - p[0] : p[0] - p[1];
      const T sixths = corner + rise / (range > 0 ? range : 1);
      for (int c = 0; c < 3; ++c) {
        T position = sixths + 6 * turns + T(5 - 2 * c);
        position -= 6 * std::floor(position * (T(1) / 6));
        p[c] = high - range * clamped(lesser(position, 4 - position));
      }
    });
  }

  /// The four adjustments, in a random order.
  WEFT_PORTABLE void jitter(const ColorRecipe& recipe, RandomKey key) const {
    unsigned left = 0x3210;  // a hexadecimal digit for each that is still to come
    for (unsigned count = 4; count > 0; --count) {
      const unsigned shift = 4 * static_cast<unsigned>(key.uniform(3 + count) * count);
      const unsigned next = left >> shift & 15;
      left = (left >> (shift + 4) << shift) | (left & ((1U << shift) - 1));
      const double draw = key.uniform(next);
      if (next == 0) brighten(T(recipe.brightness.at(draw)));
      if (next == 1) contrast(T(recipe.contrast.at(draw)));
      if (next == 2) saturate(T(recipe.saturation.at(draw)));
      if (next == 3) shift_hue(T(recipe.hue.at(draw)));
    }
  }

  /// Every step after gamma and brightness. `key` is the one that `view` was drawn from.
  WEFT_PORTABLE void augment_color(const ColorRecipe& recipe, const ImageView<T>& view,
                                   RandomKey key) const {
    if (key.uniform(4) < recipe.jitter_probability) jitter(recipe, key[2]);
    if (key.uniform(5) < recipe.grey_probability) saturate(0);
    if (key.uniform(6) < recipe.blur_probability) {
      const auto sigma = T(recipe.blur_sigma.at(key.uniform(7)));
      const Index row = Index{width} * channels;
      const int radius = recipe.blur_radius;
      team.blur(BlurPass<T>{values, scratch, row * height, width, channels, radius, sigma});
      team.blur(BlurPass<T>{scratch, values, row * height, height, row, radius, sigma});
    }
    const bool solarizes = key.uniform(8) < recipe.solarize_probability;
    team.each(height, width, [&](int y, int x) {
      T* p = values + (Index{y} * width + x) * channels;
      for (int c = 0; c < 3 && c < channels; ++c) {
        p[c] = view.finish(solarizes && p[c] >= T(0.5) ? 1 - p[c] : p[c], x, y,
                           T(recipe.stats[c].mean), 1 / T(recipe.stats[c].stddev));
      }
    });
  }
};

}  // namespace weft::formulas
