// Images in one .npy or IDX array, with the channels first or last and any range of values.
#include <weft/autograd/ops.h>
#include <weft/datasets/idx.h>
#include <weft/io/npy.h>

#include <cfloat>

#include "autograd/engine/tape.h"
#include "datasets/formats/readers.h"
#include "io/files.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

Tensor channels_first(const Tensor& array) {
  const Shape& shape = array.shape();
  if (array.size() > 0 && shape.size() == 3) {
    if (shape[2] <= 4 && shape[1] > 4 * shape[2])
      fail<InputError>(
          "its shape {} could be one image with its channels last; give [images, height, width, "
          "channels]",
          shape);
    if (shape[0] == shape[1] && shape[2] != shape[1])
      fail<InputError>(
          "its shape {} could be {} images with the image index last, as MATLAB saves them; if so "
          "save x.transpose(2, 0, 1), and if not x[:, None]",
          shape, shape[2]);
    return unsqueeze(array, 1);
  }
  if (array.size() == 0 || shape.size() != 4)
    fail<InputError>(
        "it has shape {}; give [images, height, width], or that with the channels second or last",
        shape);
  const auto could_be_channels = [](std::int64_t channels, std::int64_t height,
                                    std::int64_t width) {
    return channels <= 4 || (height == width && channels != height) ||
           4 * channels <= std::min(height, width);
  };
  const bool are_first = could_be_channels(shape[1], shape[2], shape[3]);
  if (are_first != could_be_channels(shape[3], shape[1], shape[2]))
    return are_first ? array : permute(array, {0, 3, 1, 2});
  if (shape[0] == shape[1] && !are_first)
    fail<InputError>(
        "its shape {} could be {} images with the image index last, as MATLAB saves them; if so "
        "save x.transpose(3, 2, 0, 1)",
        shape, shape[3]);
  fail<InputError>(
      "its channels could come first or last in its shape {}; give larger images, or square ones",
      shape);
}

/// Converts to u8 if that is lossless. Values up to 1, as in a mask, are fractions of white.
std::optional<Tensor> as_bytes(const Tensor& array, Range values) {
  if (values.low < 0 || values.high > 255) return std::nullopt;
  if (!is_floating(array.dtype()))
    return values.high == 1 ? array.to(DType::u8) * 255 : array.to(DType::u8);
  const Tensor levels = values.high <= 1.001 ? array * 255 : array;
  if (values.high > 0 && values.high < 0.5 / 255) return std::nullopt;  // or all would round to 0
  const Tensor bytes = (levels + 0.5).to(DType::u8);
  constexpr double rounding_of_f16 = 0.07;
  if (max(abs(levels - bytes.to(levels.dtype()))).item<double>() > rounding_of_f16)
    return std::nullopt;
  return bytes;
}

/// A fourth channel that is 255 everywhere is the alpha channel of RGBA, and holds no data.
Tensor without_alpha(const Tensor& images) {
  const bool is_opaque =
      images.shape()[1] == 4 && all(equal(slice(images, 1, 3, 4), 255)).item<bool>();
  return is_opaque ? slice(images, 1, 0, 3) : images;
}

/// Reads values from 0 to 255 as weft 0.4.0 did, for the encoders that it trained: rounded to u8,
/// with a fourth channel as alpha.
Tensor rounded_to_bytes(const Tensor& array, double high) {
  Tensor bytes =
      (is_floating(array.dtype()) ? array * (high <= 1.001 ? 255 : 1) + 0.5 : array).to(DType::u8);
  if (bytes.shape()[1] != 4) return bytes;
  const Tensor alpha = slice(bytes, 1, 3, 4).to(DType::f32) / 255;
  return (255.5 - (255 - slice(bytes, 1, 0, 3).to(DType::f32)) * alpha).to(DType::u8);
}

Range own_range(const Tensor& array, Range values) {
  if (values.low < 0)
    refuse_sentinel(values, min(where(array > values.low, array, max(array))).item<double>());
  return range_covering(values.low, values.high);
}

Images contiguous_images(const Tensor& pixels) {
  return Images(constant(array_of(pixels).contiguous()));
}

Images scaled(const Tensor& array, Range range) {
  return contiguous_images(clamp(array.to(DType::f32), range.low, range.high)).with_range(range);
}

Images images_in_array(const Tensor& array, const std::filesystem::path& path,
                       const RangeChoice& choice) try {
  const bool is_mask = array.dtype() == DType::boolean;
  const Tensor images = channels_first(is_mask ? array.to(DType::u8) : array);
  const Range values{min(images).item<double>(), max(images).item<double>()};
  if (!(values.low >= -FLT_MAX && values.high <= FLT_MAX))
    fail<InputError>("its values run from {} to {}; replace those that are not finite in f32",
                     values.low, values.high);
  if (const std::optional<Range> requested = choice.requested(images.dtype() == DType::u8))
    return scaled(images.dtype() == DType::u8 ? without_alpha(images) : images, *requested);
  if (choice.rounds_to_bytes && !is_mask && values.low >= 0 && values.high <= 255)
    return contiguous_images(rounded_to_bytes(images, values.high));
  if (const std::optional<Tensor> bytes = as_bytes(images, values))
    return contiguous_images(without_alpha(*bytes));
  return scaled(images, own_range(images, values));
} catch (const InputError& error) {
  fail<InputError>("cannot read {} as images: {}", path.string(), error.what());
}

}  // namespace

std::optional<Images> read_array_file(const std::filesystem::path& path,
                                      const RangeChoice& choice) {
  if (io::first_bytes(path, 8).starts_with(io::npy_magic) ||
      io::lowercase(path.string()).ends_with(".npy"))
    return images_in_array(io::load_npy(path), path, choice);
  if (is_idx_file(path)) return images_in_array(read_idx(path), path, choice);
  return std::nullopt;
}

}  // namespace weft::datasets
