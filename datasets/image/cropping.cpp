#include "datasets/image/cropping.h"

#include "autograd/engine/tape.h"
#include "io/files.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

class Decoded : public Decoder {
 public:
  explicit Decoded(Picture picture) : picture_(std::move(picture)) {
    stored = {picture_.width, picture_.height};
  }

 private:
  Patch decode_stored(Box /*box*/, float /*shrink*/) override { return {std::move(picture_)}; }

  Picture picture_;
};

}  // namespace

Picture picture_of(const Tensor& image) {
  constexpr const char* rule = "an image must be u8 or f32 [channels, height, width]";
  if (!image.defined()) fail("{}, got an undefined tensor", rule);
  const Shape& shape = image.shape();
  const bool has_bytes = image.dtype() == DType::u8;
  if ((!has_bytes && image.dtype() != DType::f32) || image.ndim() != 3 || image.size() == 0 ||
      image.size() > INT32_MAX)
    fail("{}, got {} {}", rule, image.dtype(), shape);
  Picture picture({static_cast<int>(shape[2]), static_cast<int>(shape[1])},
                  static_cast<int>(shape[0]), has_bytes ? 1 : 4);
  // By hand, since a kernel would start a team of threads for each of the loader's.
  const Array host = array_of(image).to(Device::cpu());
  const Strides& strides = host.strides();
  picture.visit([&]<class Value>(Value* to) {
    for (Index y = 0; y < shape[1]; ++y, to += shape[2] * shape[0]) {
      for (Index c = 0; c < shape[0]; ++c) {
        const Value* from = host.data<Value>() + c * strides[0] + y * strides[1];
        for (Index x = 0; x < shape[2]; ++x) to[x * shape[0] + c] = from[x * strides[2]];
      }
    }
  });
  return picture;
}

std::unique_ptr<Decoder> decoder_of(Images::Item item) {
  constexpr std::int64_t largest_file = 1 << 30;
  if (const auto* path = std::get_if<std::filesystem::path>(&item))
    return decoder_for(io::read_bytes(*path, largest_file));
  if (const auto* bytes = std::get_if<std::vector<std::byte>>(&item))
    return decoder_for({reinterpret_cast<const char*>(bytes->data()), bytes->size()});
  return std::make_unique<Decoded>(picture_of(std::get<Tensor>(item)));
}

void cut_out(Decoder& decoder, std::span<const Cut> cuts, PixelFormat format, float margin) {
  const Index channels = format.channels;
  float left = INFINITY;
  float top = INFINITY;
  float right = 0;
  float bottom = 0;
  float shrink = INFINITY;
  for (const auto& [box, size, out] : cuts) {
    const float across = box.width / static_cast<float>(size.width);
    const float down = box.height / static_cast<float>(size.height);
    // The filter reaches up to one of the cut's pixels beyond the box.
    left = std::min(left, box.left - across);
    top = std::min(top, box.top - down);
    right = std::max(right, box.left + box.width + across);
    bottom = std::max(bottom, box.top + box.height + down);
    shrink = std::min({shrink, across / margin, down / margin});
  }
  const Patch patch = decoder.decode({left, top, right - left, bottom - top}, shrink);
  const int given = patch.picture.channels;
  if (given != channels && given != 1 && !(given == 3 && channels == 1))
    fail("an image of {} channels cannot be converted to {}", given, channels);
  for (const auto& [box, size, out] : cuts) resample(patch, box, size, format, out);
}

PixelFormat format_of(const Images& images, std::int64_t channels) {
  const std::optional<Range>& range = images.range();
  if (!range) return {channels};
  if (images.pixels().defined()) return {channels, {{0, 1}}};  // which are scaled already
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
  constexpr std::int64_t most = 1 << 15;
  if (std::min(size.height, size.width) < 1 || std::max(size.height, size.width) > most)
    fail("{}: the sides must be from 1 to {}, got {} by {}", op, most, size.height, size.width);
  return {static_cast<int>(size.width), static_cast<int>(size.height)};
}

Images on_cpu(const Images& images) {
  return images.pixels().defined() ? Images(images.pixels().to(Device::cpu())) : images;
}

}  // namespace weft::datasets
