// Images in one array, in the layouts and ranges that NumPy's users have.
#include <weft/autograd/ops.h>

#include <cfloat>

#include "autograd/tape.h"
#include "datasets/layouts.h"
#include "datasets/value_range.h"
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
          "its shape {} could be {} images with their number last, as MATLAB saves them; if so "
          "save x.transpose(2, 0, 1), and if not x[:, None]",
          shape, shape[2]);
    return unsqueeze(array, 1);
  }
  if (array.size() == 0 || shape.size() != 4)
    fail<InputError>(
        "it has shape {}; give [images, height, width], or that with the channels second or last",
        shape);
  const auto could_be_channels = [](std::int64_t bands, std::int64_t height, std::int64_t width) {
    return bands <= 4 || (height == width && bands != height) ||
           4 * bands <= std::min(height, width);
  };
  const bool are_first = could_be_channels(shape[1], shape[2], shape[3]);
  if (are_first != could_be_channels(shape[3], shape[1], shape[2]))
    return are_first ? array : permute(array, {0, 3, 1, 2});
  if (shape[0] == shape[1] && !are_first)
    fail<InputError>(
        "its shape {} could be {} images with their number last, as MATLAB saves them; if so save "
        "x.transpose(3, 2, 0, 1)",
        shape, shape[3]);
  fail<InputError>(
      "its channels could come first or last in its shape {}; give larger images, or square ones",
      shape);
}

/// The array as bytes, if that loses nothing. Values up to 1, as in a mask, are fractions of white.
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

/// A fourth band that is 255 everywhere is the opacity of RGBA, and holds no data.
Tensor without_opacity(const Tensor& images) {
  const bool is_opaque =
      images.shape()[1] == 4 && all(equal(slice(images, 1, 3, 4), 255)).item<bool>();
  return is_opaque ? slice(images, 1, 0, 3) : images;
}

Images in_order(const Tensor& pixels) { return Images(constant(array_of(pixels).contiguous())); }

}  // namespace

Images images_in_array(const Tensor& array, const std::filesystem::path& path) try {
  const Tensor images =
      channels_first(array.dtype() == DType::boolean ? array.to(DType::u8) : array);
  const Range values{min(images).item<double>(), max(images).item<double>()};
  if (!(values.low >= -FLT_MAX && values.high <= FLT_MAX))
    fail<InputError>("its values run from {} to {}; replace those that are not finite in f32",
                     values.low, values.high);
  if (const std::optional<Tensor> bytes = as_bytes(images, values))
    return in_order(without_opacity(*bytes));
  return in_order(images.to(DType::f32)).with_range(range_covering(values.low, values.high));
} catch (const InputError& error) {
  fail<InputError>("cannot read {} as images: {}", path.string(), error.what());
}

}  // namespace weft::datasets
