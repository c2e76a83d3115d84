#include "datasets/image/cropping.h"

#include <algorithm>

#include "tensor/fail.h"

namespace weft::datasets {

void decode_crops(Decoder& decoder, std::span<const ResizedCrop> crops, PixelFormat format,
                  float margin, std::optional<Interpolation> as_pillow) {
  const Index channels = format.channels;
  float left = INFINITY;
  float top = INFINITY;
  float right = 0;
  float bottom = 0;
  float downscale = INFINITY;
  for (const auto& [box, size, out] : crops) {
    const float scale_x = box.width / static_cast<float>(size.width);
    const float scale_y = box.height / static_cast<float>(size.height);
    // The filter reaches beyond the box: by one output pixel, or up to two of either kind for
    // Pillow's.
    const auto reach = [&](float scale) { return as_pillow ? 2 * std::max(scale, 1.0F) : scale; };
    left = std::min(left, box.left - reach(scale_x));
    top = std::min(top, box.top - reach(scale_y));
    right = std::max(right, box.left + box.width + reach(scale_x));
    bottom = std::max(bottom, box.top + box.height + reach(scale_y));
    downscale = std::min({downscale, scale_x / margin, scale_y / margin});
  }
  if (as_pillow) downscale = 1;
  const Region region = decoder.decode({left, top, right - left, bottom - top}, downscale);
  const int given = region.bitmap.channels;
  if (given != channels && given != 1 && !(given == 3 && channels == 1)) {
    if (decoder.is_file()) fail<InputError>("it has {} bands, and not {}", given, channels);
    fail("an image of {} channels cannot be converted to {}", given, channels);
  }
  if (decoder.is_file() && region.bitmap.value_bytes == 4 && !format.range) {
    const std::span values(region.bitmap.row<float>(0), region.bitmap.pixels() * given);
    if (std::ranges::any_of(values, [](float value) { return value < -0.5F || value > 1.5F; }))
      fail<InputError>("its values are not from 0 to 1; give --value-range, or call with_range()");
  }
  for (const auto& [box, size, out] : crops) resample(region, box, size, format, out, as_pillow);
}

PixelFormat format_of(const Images& images, std::int64_t channels) {
  const std::optional<Range>& range = images.range();
  if (!range) return {channels};
  if (images.pixels().defined()) return {channels, {{0, 1}}};  // a tensor is already scaled
  return {channels, {{range->low, range->high}}};
}

Box centre_box(Extent image, Extent size, const Resizing& resizing) {
  const auto least_width = static_cast<Index>(size.width / resizing.crop_fraction);
  const auto least_height = static_cast<Index>(size.height / resizing.crop_fraction);
  const Index width =
      std::max(least_width, resizing.squash ? 0 : least_height * image.width / image.height);
  const Index height =
      std::max(least_height, resizing.squash ? 0 : least_width * image.height / image.width);
  const auto part = [&](Index resized, int kept, int original) {
    const double scale = original / static_cast<double>(resized);
    const double offset = static_cast<double>(resized - kept) / 2;
    return std::pair<float, float>(
        (resizing.round_down ? std::floor(offset) : std::nearbyint(offset)) * scale, kept * scale);
  };
  const auto [left, across] = part(width, size.width, image.width);
  const auto [top, down] = part(height, size.height, image.height);
  return {left, top, across, down};
}

Extent checked_extent(const char* op, Size2d size) {
  constexpr std::int64_t max_side = 1 << 15;
  if (std::min(size.height, size.width) < 1 || std::max(size.height, size.width) > max_side)
    fail("{}: the sides must be from 1 to {}, got {} by {}", op, max_side, size.height, size.width);
  return {static_cast<int>(size.width), static_cast<int>(size.height)};
}

Images on_cpu(const Images& images) {
  return images.pixels().defined() ? Images(images.pixels().to(Device::cpu())) : images;
}

}  // namespace weft::datasets
