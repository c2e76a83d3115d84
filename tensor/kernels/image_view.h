// One random view of an image, for every backend: its random parameters, and their effect.
#pragma once

#include "tensor/kernels/formulas.h"
#include "tensor/kernels/philox.h"

namespace weft::formulas {

struct Interval {
  double low;
  double high;

  WEFT_PORTABLE double at(double fraction) const { return low + fraction * (high - low); }
  WEFT_PORTABLE double log_at(double fraction) const {
    return low * std::pow(high / low, fraction);
  }
};

/// `datasets::Augmentation`, which explains the fields, in a form that a kernel can take.
struct ViewRecipe {
  Interval crop_area;
  Interval crop_aspect;
  double flip_probability;
  Interval gamma;
  Interval brightness;
  double erase_probability;
  Interval erase_area;
  Interval erase_aspect;
  /// The source has an image for each row of views, which is that view's crop, at its size.
  bool is_cropped = false;
};

/// A rectangle, in pixels.
struct Box {
  float left;
  float top;
  float width;
  float height;
};

/// A box of random area and aspect inside the image, or `otherwise` if ten draws don't fit.
WEFT_PORTABLE inline Box draw_box(RandomKey key, Interval area, Interval aspect, double width,
                                  double height, Box otherwise) {
  for (std::uint64_t index = 2; index < 22; index += 2) {
    const double pixels = area.at(key.uniform(index)) * width * height;
    const double ratio = aspect.log_at(key.uniform(index + 1));
    const double box_width = sqrt(pixels * ratio);
    const double box_height = sqrt(pixels / ratio);
    if (box_width > width || box_height > height) continue;
    return {float(key.uniform(0) * (width - box_width)),
            float(key.uniform(1) * (height - box_height)), float(box_width), float(box_height)};
  }
  return otherwise;
}

struct Extent {
  int width;
  int height;
};

/// The part of an image that a view shows.
WEFT_PORTABLE inline Box draw_crop(const ViewRecipe& recipe, RandomKey key, Extent image) {
  const Box whole{0, 0, float(image.width), float(image.height)};
  if (recipe.is_cropped || recipe.crop_area.low >= 1) return whole;
  // As in torchvision, the fallback is the largest central crop whose aspect is in range.
  const float width = std::fmin(whole.width, float(whole.height * recipe.crop_aspect.high));
  const float height = std::fmin(whole.height, float(whole.width / recipe.crop_aspect.low));
  const Box central{(whole.width - width) / 2, (whole.height - height) / 2, width, height};
  return draw_box(key[0], recipe.crop_area, recipe.crop_aspect, image.width, image.height, central);
}

/// What one channel is normalised with.
struct ChannelStats {
  double mean;
  double stddev;
};

/// A source pixel on the scale from 0 to 255. Those of f32 run from 0 to 1.
WEFT_PORTABLE inline float level_of(std::uint8_t pixel) { return pixel; }
WEFT_PORTABLE inline float level_of(float pixel) { return 255 * std::fmax(pixel, 0.0F); }

/// Where a view's pixel lies along one axis of its image, in the image's pixels.
template <class T>
struct Footprint {
  T centre;
  T reach;  ///< of a triangular filter, which widens as the image shrinks

  /// For pixel `index` of `size`, when the view spans `extent` pixels from `start`.
  WEFT_PORTABLE static Footprint of(int index, int size, T start, T extent) {
    const T scale = extent / T(size);
    return {start + (T(index) + T(0.5)) * scale - T(0.5), std::fmax(scale, T(1))};
  }

  /// The filtered `value(index)`, over the indices below `size`.
  template <class Value>
  WEFT_PORTABLE T mean(int size, const Value& value) const {
    T total = 0;
    T weights = 0;
    for (int index = int(std::fmax(centre - reach + 1, T(0)));
         index < size && T(index) < centre + reach; ++index) {
      const T weight = reach - std::fabs(T(index) - centre);
      total += weight * value(index);
      weights += weight;
    }
    return total / weights;
  }
};

/// The two pixels that a bilinear sample lies between, along one axis.
template <class T>
struct Neighbours {
  int first;
  int second;
  T fraction;

  WEFT_PORTABLE static Neighbours of(Footprint<T> at, int size) {
    const T inside = std::fmin(std::fmax(at.centre, T(0)), T(size - 1));
    const int first = int(inside);
    return {first, first + 1 < size ? first + 1 : first, inside - T(first)};
  }

  WEFT_PORTABLE T blend(T a, T b) const { return a + fraction * (b - a); }
};

/// The random parameters of one view of one image, whose pixels are computed in `T`.
template <class T>
struct ImageView {
  ImageView() = default;
  WEFT_PORTABLE ImageView(const ViewRecipe& recipe, RandomKey key, Extent from, Extent to)
      : image(from),
        size(to),
        crop(draw_crop(recipe, key, from)),
        erased(
            key.uniform(0) < recipe.erase_probability
                ? draw_box(key[1], recipe.erase_area, recipe.erase_aspect, to.width, to.height, {})
                : Box{}),
        flipped(key.uniform(1) < recipe.flip_probability),
        gamma(float(recipe.gamma.log_at(key.uniform(2)))),
        brightness(float(recipe.brightness.at(key.uniform(3)))) {}

  WEFT_PORTABLE Footprint<T> down(int y) const {
    return Footprint<T>::of(y, size.height, crop.top, crop.height);
  }
  WEFT_PORTABLE Footprint<T> across(int x) const {
    return Footprint<T>::of(flipped ? size.width - 1 - x : x, size.width, crop.left, crop.width);
  }

  // Unless the crop shrinks, the filter covers two pixels each way, which is much faster.
  WEFT_PORTABLE bool shrinks() const {
    return crop.width > float(size.width) || crop.height > float(size.height);
  }
  WEFT_PORTABLE Neighbours<T> row(int y) const { return Neighbours<T>::of(down(y), image.height); }
  WEFT_PORTABLE Neighbours<T> column(int x) const {
    return Neighbours<T>::of(across(x), image.width);
  }

  /// The level of the view's pixel, from one channel of the image.
  template <class Pixel>
  WEFT_PORTABLE T filtered(const Pixel* plane, int x, int y) const {
    const Footprint<T> columns = across(x);
    return down(y).mean(image.height, [&](std::int64_t line) {
      return columns.mean(
          image.width, [&](int index) { return T(level_of(plane[line * image.width + index])); });
    });
  }

  /// Gamma and brightness, on a level from 0 to 255. Only brightness can take the result above 1.
  template <class Level>
  WEFT_PORTABLE Level tone(const Level& level) const {
    constexpr T black = 1e-18F;  // keeps the logarithm finite
    return exp(log(level * (T(1) / 255) + black) * T(gamma)) * T(brightness);
  }

  /// Clamps, erases and normalises a pixel that has been through `tone`.
  WEFT_PORTABLE T finish(T value, int x, int y, T mean, T scale) const {
    const float right = float(x) + 0.5F - erased.left;
    const float down = float(y) + 0.5F - erased.top;
    const bool inside = right >= 0 && right < erased.width && down >= 0 && down < erased.height;
    return ((inside ? 0 : value > 1 ? 1 : value) - mean) * scale;
  }

  Extent image;
  Extent size;
  Box crop;
  Box erased;
  bool flipped;
  float gamma;
  float brightness;
};

}  // namespace weft::formulas
