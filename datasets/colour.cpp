#include <lcms2.h>

#include <array>
#include <map>
#include <string>

#include "datasets/picture.h"

namespace weft::datasets {
namespace {

using Transform = std::unique_ptr<void, decltype(&cmsDeleteTransform)>;
using Profile = std::unique_ptr<void, decltype(&cmsCloseProfile)>;

/// As with the many profiles that describe sRGB itself.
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

/// Null if there is nothing that it can or need do.
Transform make_transform(const std::string& bytes, int channels) {
  const Profile from(cmsOpenProfileFromMem(bytes.data(), bytes.size()), cmsCloseProfile);
  const Profile srgb(cmsCreate_sRGBProfile(), cmsCloseProfile);
  const auto format = channels == 1 ? TYPE_GRAY_8 : channels == 3 ? TYPE_RGB_8 : TYPE_CMYK_8_REV;
  Transform transform(nullptr, cmsDeleteTransform);
  if (from)
    transform.reset(
        cmsCreateTransform(from.get(), format, srgb.get(), TYPE_RGB_8, INTENT_PERCEPTUAL, 0));
  if (transform && channels < 4 && changes_nothing(transform, channels)) transform.reset();
  return transform;
}

/// Making one takes longer than decoding a photograph, and a data set has few kinds.
void* transform_for(const std::string& profile, int channels) {
  if (profile.empty()) return nullptr;
  thread_local std::map<std::pair<std::string, int>, Transform> known;
  const std::pair key{profile, channels};
  if (!known.contains(key)) {
    if (known.size() == 16) known.clear();
    known.emplace(key, make_transform(profile, channels));
  }
  return known.at(key).get();
}

}  // namespace

Picture in_srgb(Picture picture, const std::string& profile) {
  void* transform = transform_for(profile, picture.channels);
  if (transform == nullptr && picture.channels < 4) return picture;
  Picture converted({picture.width, picture.height}, 3);
  if (transform != nullptr) {
    cmsDoTransform(transform, picture.row(0), converted.row(0), picture.pixels());
    return converted;
  }
  for (Index i = 0; i < picture.pixels(); ++i) {
    const std::uint8_t* inks = &picture.values[4 * i];
    for (int c = 0; c < 3; ++c) converted.values[3 * i + c] = (inks[c] * inks[3] + 127) / 255;
  }
  return converted;
}

}  // namespace weft::datasets
