#include "datasets/image/cropping.h"

#include "tensor/fail.h"

namespace weft::datasets {

void decode_crops(Decoder& decoder, std::span<const ResizedCrop> crops, PixelFormat format,
                  float margin) {
  const Index channels = format.channels;
  float left = INFINITY;
  float top = INFINITY;
  float right = 0;
  float bottom = 0;
  float downscale = INFINITY;
  for (const auto& [box, size, out] : crops) {
    const float scale_x = box.width / static_cast<float>(size.width);
    const float scale_y = box.height / static_cast<float>(size.height);
    // The filter reaches up to one output pixel beyond the box.
    left = std::min(left, box.left - scale_x);
    top = std::min(top, box.top - scale_y);
    right = std::max(right, box.left + box.width + scale_x);
    bottom = std::max(bottom, box.top + box.height + scale_y);
    downscale = std::min({downscale, scale_x / margin, scale_y / margin});
  }
  const Region region = decoder.decode({left, top, right - left, bottom - top}, downscale);
  const int given = region.bitmap.channels;
  if (given != channels && given != 1 && !(given == 3 && channels == 1)) {
    if (decoder.is_file()) fail<InputError>("it has {} bands, and not {}", given, channels);
    fail("an image of {} channels cannot be converted to {}", given, channels);
  }
  for (const auto& [box, size, out] : crops) resample(region, box, size, format, out);
}

PixelFormat format_of(const Images& images, std::int64_t channels) {
  const std::optional<Range>& range = images.range();
  if (!range) return {channels};
  if (images.pixels().defined()) return {channels, {{0, 1}}};  // a tensor is already scaled
  return {channels, {{range->low, range->high}}};
}

Box centre_box(Extent image, Extent size) {
  const Index width = std::max<Index>(size.width, Index{size.height} * image.width / image.height);
  const Index height = std::max<Index>(size.height, Index{size.width} * image.height / image.width);
  const auto part = [](Index resized, int kept, int original) {
    const double scale = original / static_cast<double>(resized);
    return std::pair<float, float>(std::nearbyint(static_cast<double>(resized - kept) / 2) * scale,
                                   kept * scale);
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
