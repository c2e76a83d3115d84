// Images in one array, in the layouts and ranges that NumPy's users have.
#include <weft/autograd/ops.h>

#include "autograd/tape.h"
#include "datasets/layouts.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

Tensor channels_first(const Tensor& array) {
  const Shape& shape = array.shape();
  if (array.size() > 0 && shape.size() == 3) return unsqueeze(array, 1);
  const auto could_be_channels = [&](int dim) {
    return array.size() > 0 && shape.size() == 4 &&
           (shape[dim] == 1 || shape[dim] == 3 || shape[dim] == 4);
  };
  if (could_be_channels(1) && could_be_channels(3))
    fail<InputError>("its channels could come first or last in its shape {}; give larger images",
                     shape);
  if (could_be_channels(1)) return array;
  if (could_be_channels(3)) return permute(array, {0, 3, 1, 2});
  fail<InputError>(
      "it has shape {}; give [images, height, width], or that with 1, 3 or 4 channels second or "
      "last",
      shape);
}

/// Floats up to 1 are fractions of white.
Tensor as_levels(const Tensor& array) {
  if (array.dtype() == DType::u8) return array;
  if (array.dtype() == DType::boolean) return array.to(DType::u8) * 255;
  const auto low = min(array).item<double>();
  const auto high = max(array).item<double>();
  if (!(low >= 0 && high <= 255))
    fail<InputError>(
        "its values run from {} to {}; give pixels from 0 to 255, or floats from 0 to 1", low,
        high);
  if (!is_floating(array.dtype())) return array.to(DType::u8);
  constexpr double about_one = 1.001;
  if (high > about_one && high < 16)
    fail<InputError>(
        "its floats reach {}, so white could be 1 or 255; give them from 0 to 1, or as uint8",
        high);
  return (array * (high <= about_one ? 255 : 1) + 0.5).to(DType::u8);
}

Tensor on_white(const Tensor& images) {
  if (images.shape()[1] != 4) return images;
  const Tensor opacity = slice(images, 1, 3, 4).to(DType::f32) / 255;
  return (255.5 - (255 - slice(images, 1, 0, 3).to(DType::f32)) * opacity).to(DType::u8);
}

}  // namespace

Images images_in_array(const Tensor& array, const std::filesystem::path& path) try {
  return Images(constant(array_of(on_white(as_levels(channels_first(array)))).contiguous()));
} catch (const InputError& error) {
  fail<InputError>("cannot read {} as images: {}", path.string(), error.what());
}

}  // namespace weft::datasets
