// Images of any sizes, wherever they are kept.
#pragma once

#include <weft/datasets/augmentation.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <variant>

namespace weft::datasets {

/// A JPEG or PNG file as a viewer shows it: upright, in sRGB, and on white where it is clear. The
/// result is u8 [channels, height, width], of 1 or 3 channels. A file that cannot be shown whole is
/// an `InputError`.
WEFT_API Tensor read_image(const std::filesystem::path& path, std::int64_t channels = 3);

/// Writes u8 [channels, height, width], of 1 or 3 channels, whole or not at all.
WEFT_API void save_png(const std::filesystem::path& path, const Tensor& image);

/// A numbered list of images, which are read only when they are needed. Copies share the list.
class WEFT_API Images {
 public:
  /// A JPEG or PNG file, the bytes of one, or u8 or f32 [channels, height, width] on the CPU.
  using Item = std::variant<std::filesystem::path, std::vector<std::byte>, Tensor>;

  Images() = default;
  /// [n, channels, height, width], as u8, or as f32 from 0 to 1.
  explicit Images(const Tensor& pixels);
  /// The paths of JPEG or PNG files.
  explicit Images(std::vector<std::string> files);
  /// A data set of your own. Several threads call `item` at once. It throws an `InputError` for an
  /// image that is to be skipped; any other exception stops the reading. Grey and colour images are
  /// converted to `channels`.
  Images(std::int64_t count, std::function<Item(std::int64_t)> item, std::int64_t channels = 3);

  std::int64_t size() const { return count_; }
  std::int64_t channels() const { return channels_; }
  /// Where that image is, or the image itself. Nothing is decoded.
  Item item(std::int64_t index) const;
  /// A file's path, and else the image's number.
  std::string name(std::int64_t index) const;
  /// The tensor that it was made from, or an undefined one.
  const Tensor& pixels() const { return pixels_; }

  /// That of the pixels that are read from it: f32 from 0 to 1 if it has a `range`, and else u8.
  DType dtype() const { return range_ ? DType::f32 : DType::u8; }
  /// The stored values that are black and white, if the images are not rounded to 8 bits.
  const std::optional<Range>& range() const { return range_; }
  /// The same images at their full precision, as for 12 bits in a 16-bit PNG: `{0, 4095}`.
  Images with_range(Range range) const;

  /// Those images, in that order.
  Images select(std::vector<std::int64_t> indices) const;

 private:
  void check(std::int64_t index) const;

  std::int64_t count_ = 0;
  std::int64_t channels_ = 3;
  std::optional<Range> range_;
  Tensor pixels_;
  std::function<Item(std::int64_t)> item_;
  std::function<std::string(std::int64_t)> name_;
};

/// An image that was left out.
struct Unreadable {
  std::int64_t index;
  std::string cause;
};

}  // namespace weft::datasets
