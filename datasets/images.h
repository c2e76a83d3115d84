// Lists of images of any size, in files or in memory.
#pragma once

#include <weft/datasets/augmentation.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <variant>

namespace weft::datasets {

/// Decodes an image file as a viewer shows it: upright, in sRGB, and on a white background.
/// The result is u8 [channels, height, width], with 1 or 3 channels. Throws an `InputError` if the
/// file cannot be decoded completely.
WEFT_API Tensor read_image(const std::filesystem::path& path, std::int64_t channels = 3);

/// Writes u8 [channels, height, width], with 1 or 3 channels, as a PNG file, atomically.
WEFT_API void save_png(const std::filesystem::path& path, const Tensor& image);

/// A map-style data set of images, which are read only when they are needed. Copies share the list.
class WEFT_API Images {
 public:
  /// An image file, the bytes of one, or u8 or f32 [channels, height, width] on the CPU.
  using Item = std::variant<std::filesystem::path, std::vector<std::byte>, Tensor>;

  Images() = default;
  /// [n, channels, height, width], as u8, or as f32 from 0 to 1. Any rank may need any image, so a
  /// global tensor is gathered.
  explicit Images(const Tensor& pixels);
  /// The paths of JPEG, PNG, WebP, TIFF or HEIC files. `channels` is 1, 3, or a TIFF's bands.
  explicit Images(std::vector<std::string> files, std::int64_t channels = 3);
  /// A custom data set. Several threads call `item` at once. To skip an image, it throws an
  /// `InputError`; any other exception stops the loader. Images are converted to `channels`.
  Images(std::int64_t count, std::function<Item(std::int64_t)> item, std::int64_t channels = 3);

  std::int64_t size() const { return count_; }
  std::int64_t channels() const { return channels_; }
  /// Returns the path, the bytes or the pixels of an image, without decoding anything.
  Item item(std::int64_t index) const;
  /// The image's path if it is a file, or else its index.
  std::string name(std::int64_t index) const;
  /// The tensor that holds the images. It is undefined unless they were given as a tensor.
  const Tensor& pixels() const { return pixels_; }

  /// The dtype in which pixels are read: f32 from 0 to 1 if there is a `range`, or else u8.
  DType dtype() const { return range_ ? DType::f32 : DType::u8; }
  /// The stored values that are black and white, if the images are not rounded to 8 bits.
  const std::optional<Range>& range() const { return range_; }
  /// The same images at their full precision, as for 12 bits in a 16-bit PNG: `{0, 4095}`.
  Images with_range(Range range) const;

  /// The subset with these indices, in this order.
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

/// An image that was skipped because it could not be read.
struct Unreadable {
  std::int64_t index;
  std::string cause;
};

}  // namespace weft::datasets
