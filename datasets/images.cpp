#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/datasets/images.h>

#include <cmath>

#include "autograd/distributed/global.h"
#include "datasets/image/cropping.h"
#include "datasets/views.h"
#include "io/files.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::datasets {

Tensor read_image(const std::filesystem::path& path, std::int64_t channels) {
  if (channels != 1 && channels != 3) fail("read_image: needs 1 or 3 channels, got {}", channels);
  try {
    const std::unique_ptr<Decoder> decoder = open_image(path);
    const Extent size = decoder->extent();
    const Array image = Array::empty({channels, size.height, size.width}, DType::u8, Device::cpu());
    const ResizedCrop whole{centre_box(size, size), size, image.data()};
    decode_crops(*decoder, {&whole, 1}, {channels}, 1);
    return constant(image);
  } catch (const InputError& error) {
    fail<InputError>("cannot read {}: {}", io::printable(path.string()), error.what());
  }
}

void save_png(const std::filesystem::path& path, const Tensor& image) {
  const Bitmap bitmap = to_bitmap(image);
  if ((bitmap.channels != 1 && bitmap.channels != 3) || image.dtype() != DType::u8)
    fail("save_png: needs u8 with 1 or 3 channels, got {} {}", image.dtype(), image.shape());
  io::write_atomically(path, encode_png(bitmap));
}

Images::Images(const Tensor& pixels) : pixels_(gathered(pixels)) {
  check_images("Images", pixels);
  if (pixels.dtype() == DType::f32) range_ = {0, 1};
  count_ = pixels.shape()[0];
  channels_ = pixels.shape()[1];
  item_ = [all = pixels_](std::int64_t index) { return weft::select(all, 0, index); };
}

Images::Images(std::vector<std::string> files, std::int64_t channels)
    : count_(std::ssize(files)), channels_(channels) {
  if (channels < 1) fail("Images: needs 1 or more channels, got {}", channels);
  const auto list = std::make_shared<const std::vector<std::string>>(std::move(files));
  name_ = [list](std::int64_t index) { return (*list)[index]; };
  item_ = [list](std::int64_t index) { return std::filesystem::path((*list)[index]); };
}

Images::Images(std::int64_t count, std::function<Item(std::int64_t)> item, std::int64_t channels)
    : count_(count), channels_(channels) {
  if (count < 0 || channels < 1 || !item)
    fail("Images: needs a count from 0 up, a function, and 1 or more channels; got {} and {}",
         count, channels);
  item_ = [shared = std::make_shared<decltype(item)>(std::move(item))](std::int64_t index) {
    return (*shared)(index);
  };
}

void Images::check(std::int64_t index) const {
  if (index < 0 || index >= count_) fail("Images: there is no image {} among {}", index, count_);
}

Images::Item Images::item(std::int64_t index) const {
  check(index);
  return item_(index);
}

std::string Images::name(std::int64_t index) const {
  check(index);
  return name_ ? name_(index) : std::to_string(index);
}

Images Images::with_range(Range range) const {
  const double span = range.high - range.low;
  if (!(span > 0) || !std::isfinite(span))
    fail<InputError>("a range of values needs finite low < high, got {} to {}", range.low,
                     range.high);
  if (range == range_) return *this;
  Images scaled = *this;
  if (pixels_.defined()) {
    const auto [low, high] = range_.value_or(Range{0, 1});
    scaled = Images((pixels_.to(DType::f32) * (high - low) + (low - range.low)) / span);
    scaled.name_ = name_;
  }
  scaled.range_ = range;
  return scaled;
}

Images Images::select(std::vector<std::int64_t> indices) const {
  for (const std::int64_t index : indices) check(index);
  Images chosen = *this;
  chosen.count_ = std::ssize(indices);
  const auto list = std::make_shared<const std::vector<std::int64_t>>(std::move(indices));
  if (pixels_.defined()) {
    const bool is_range = !list->empty() && std::ranges::adjacent_find(*list, [](auto a, auto b) {
                                              return b != a + 1;
                                            }) == list->end();
    chosen = Images(is_range ? slice(pixels_, 0, list->front(), list->back() + 1)
                             : index_select(pixels_, 0, tensor(*list).to(pixels_.device())));
    chosen.range_ = range_;
  } else {
    chosen.item_ = [item = item_, list](std::int64_t index) { return item((*list)[index]); };
  }
  chosen.name_ = [name = name_, list](std::int64_t index) {
    return name ? name((*list)[index]) : std::to_string((*list)[index]);
  };
  return chosen;
}

}  // namespace weft::datasets
