// Conversion from ICC profiles to sRGB, with Little CMS, and the removal of transparency.
#include <lcms2.h>

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <string>

#include "datasets/image/bitmap.h"

namespace weft::datasets {
namespace {

using Transform = std::unique_ptr<void, decltype(&cmsDeleteTransform)>;
using Profile = std::unique_ptr<void, decltype(&cmsCloseProfile)>;

/// Many profiles describe sRGB itself, and need no conversion.
bool changes_nothing(const Transform& transform, int channels) {
  constexpr int levels = 6;
  for (int i = 0; i < levels * levels * levels; ++i) {
    const std::array<std::uint8_t, 3> from{static_cast<std::uint8_t>(i % levels * 51),
                                           static_cast<std::uint8_t>(i / levels % levels * 51),
                                           static_cast<std::uint8_t>(i / levels / levels * 51)};
    std::array<std::uint8_t, 3> to{};
    cmsDoTransform(transform.get(), from.data(), to.data(), 1);
    for (int c = 0; c < 3; ++c) {
      if (std::abs(to[c] - from[c % channels]) > 2) return false;
    }
  }
  return true;
}

/// Returns null if the profile is unusable, or changes nothing.
Transform make_transform(const std::string& bytes, int channels, int value_bytes) {
  const Profile from(cmsOpenProfileFromMem(bytes.data(), bytes.size()), cmsCloseProfile);
  const Profile srgb(cmsCreate_sRGBProfile(), cmsCloseProfile);
  const auto between = [&](cmsUInt32Number in, cmsUInt32Number out) {
    return Transform(
        from ? cmsCreateTransform(from.get(), in, srgb.get(), out, INTENT_PERCEPTUAL, 0) : nullptr,
        cmsDeleteTransform);
  };
  Transform transform = between(channels == 1   ? TYPE_GRAY_8
                                : channels == 3 ? TYPE_RGB_8
                                                : TYPE_CMYK_8_REV,
                                TYPE_RGB_8);
  if (transform && channels < 4 && changes_nothing(transform, channels)) transform.reset();
  if (!transform || value_bytes == 1) return transform;
  return between(channels == 1 ? TYPE_GRAY_16 : TYPE_RGB_16, TYPE_RGB_16);
}

/// Transforms are cached: making one takes longer than decoding a photo, and few profiles occur.
void* transform_for(const std::string& profile, const Bitmap& bitmap) {
  if (profile.empty()) return nullptr;
  thread_local std::map<std::pair<std::string, Index>, Transform> known;
  const std::pair key{profile, bitmap.pixel_bytes()};
  if (!known.contains(key)) {
    if (known.size() == 16) known.clear();
    known.emplace(key, make_transform(profile, bitmap.channels, bitmap.value_bytes));
  }
  return known.at(key).get();
}

template <class Value>
Value over_white(Value value, Value alpha, bool is_premultiplied) {
  if constexpr (std::is_integral_v<Value>) {
    constexpr std::uint32_t white = std::numeric_limits<Value>::max();
    if (is_premultiplied) return std::min(value + (white - alpha), white);
    return white - ((white - value) * alpha + white / 2) / white;
  } else {
    const Value opacity = std::clamp<Value>(alpha, 0, 1);
    return value * (is_premultiplied ? 1 : opacity) + (1 - opacity);
  }
}

}  // namespace

Bitmap to_srgb(Bitmap bitmap, const std::string& profile) {
  void* transform = transform_for(profile, bitmap);
  if (transform == nullptr && bitmap.channels < 4) return bitmap;
  Bitmap converted({bitmap.width, bitmap.height}, 3, bitmap.value_bytes);
  if (transform != nullptr) {
    cmsDoTransform(transform, bitmap.row(0), converted.row(0), bitmap.pixels());
    return converted;
  }
  for (Index i = 0; i < bitmap.pixels(); ++i) {
    const std::uint8_t* inks = &bitmap.values[4 * i];
    for (int c = 0; c < 3; ++c) converted.values[3 * i + c] = (inks[c] * inks[3] + 127) / 255;
  }
  return converted;
}

Bitmap composite_on_white(Bitmap image, bool is_premultiplied) {
  const int channels = image.channels - 1;
  if (channels != 1 && channels != 3) return image;
  Bitmap opaque({image.width, image.height}, channels, image.value_bytes);
  image.visit([&]<class Value>(const Value* pixel) {
    auto* out = opaque.row<Value>(0);
    for (Index left = image.pixels(); left > 0; --left, pixel += channels + 1) {
      for (int c = 0; c < channels; ++c)
        *out++ = over_white(pixel[c], pixel[channels], is_premultiplied);
    }
  });
  return opaque;
}

std::string profile_with(Chromaticity red, Chromaticity green, Chromaticity blue,
                         Chromaticity white) {
  const Profile srgb(cmsCreate_sRGBProfile(), cmsCloseProfile);
  std::array<cmsToneCurve*, 3> curves{};
  curves.fill(static_cast<cmsToneCurve*>(cmsReadTag(srgb.get(), cmsSigRedTRCTag)));
  const cmsCIExyY white_point{white.x, white.y, 1};
  const cmsCIExyYTRIPLE primaries{{red.x, red.y, 1}, {green.x, green.y, 1}, {blue.x, blue.y, 1}};
  const Profile profile(
      white.y > 0 ? cmsCreateRGBProfile(&white_point, &primaries, curves.data()) : nullptr,
      cmsCloseProfile);
  cmsUInt32Number size = 0;
  if (!profile || cmsSaveProfileToMem(profile.get(), nullptr, &size) == 0) return "";
  std::string bytes(size, 0);
  cmsSaveProfileToMem(profile.get(), bytes.data(), &size);
  return bytes.replace(24, 12, 12, 0);  // without its date, it is found in the cache of transforms
}

}  // namespace weft::datasets
