#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/datasets/augmentation.h>

#include "autograd/distributed/global.h"
#include "autograd/distributed/invariants.h"
#include "datasets/views.h"
#include "tensor/backend.h"
#include "tensor/compute.h"
#include "tensor/fail.h"
#include "tensor/kernels/bfloat16.h"

namespace weft::datasets {
namespace {

/// For each channel of contiguous images, the sum and the sum of squares. Those of u8 are exact.
template <class Pixel>
Tensor sums_of(const Array& images) {
  const Shape& shape = images.shape();
  const std::int64_t pixels = shape[2] * shape[3];
  std::vector<double> sums;
  for (std::int64_t channel = 0; channel < shape[1]; ++channel) {
    std::conditional_t<std::is_integral_v<Pixel>, std::uint64_t, double> total = 0;
    auto squares = total;
    for (std::int64_t image = 0; image < shape[0]; ++image) {
      const Pixel* plane = images.data<Pixel>() + (image * shape[1] + channel) * pixels;
      for (const decltype(total) value : std::span(plane, pixels)) {
        total += value;
        squares += value * value;
      }
    }
    sums.insert(sums.end(), {static_cast<double>(total), static_cast<double>(squares)});
  }
  return tensor(sums);
}

std::vector<formulas::ChannelStats> channel_stats(const char* op, const PixelStatistics& statistics,
                                                  const Tensor& images) {
  const std::int64_t channels = images.shape()[1];
  const auto at = [&](const std::vector<double>& values, std::int64_t channel) {
    if (values.size() != 1 && std::ssize(values) != channels) {
      fail("{}: needs 1 or {} means and standard deviations, got {}", op, channels, values.size());
    }
    return values[values.size() == 1 ? 0 : channel];
  };
  std::vector<formulas::ChannelStats> stats(channels);
  for (std::int64_t c = 0; c < channels; ++c) {
    stats[c] = {at(statistics.mean, c), at(statistics.deviation, c)};
    if (!(stats[c].stddev > 0))
      fail("{}: a standard deviation must be positive, got {}", op, stats[c].stddev);
  }
  return stats;
}

formulas::Interval checked(const char* name, Range range, double most = 1e6) {
  if (!(range.low > 0 && range.low <= range.high && range.high <= most)) {
    fail("augment: {} needs 0 < low <= high <= {}, got {} to {}", name, most, range.low,
         range.high);
  }
  return {range.low, range.high};
}

double checked(const char* name, double probability) {
  if (!(probability >= 0 && probability <= 1))
    fail("augment: {} must be from 0 to 1, got {}", name, probability);
  return probability;
}

formulas::Interval within(const char* name, Range range, double least, double most) {
  if (!(range.low >= least && range.low <= range.high && range.high <= most)) {
    fail("augment: {} needs {} <= low <= high <= {}, got {} to {}", name, least, most, range.low,
         range.high);
  }
  return {range.low, range.high};
}

int blur_radius(const Blur& blur, const Shape& views) {
  const std::int64_t side = std::min(views[2], views[3]);
  if (blur.size == 0)
    return static_cast<int>(std::min(std::max<std::int64_t>(side / 20, 1), side - 1));
  if (blur.size % 2 != 1 || blur.size / 2 >= side)
    fail("augment: the blur's size must be odd and below twice the view's side of {}, got {}", side,
         blur.size);
  return static_cast<int>(blur.size / 2);
}

/// Empty if the augmentation has no jitter, greyscale, blur or solarising.
std::optional<formulas::ColorRecipe> color_recipe(
    const Augmentation& augmentation, const Shape& views,
    const std::vector<formulas::ChannelStats>& stats) {
  const Jitter& jitter = augmentation.jitter;
  formulas::ColorRecipe recipe{
      .jitter_probability = checked("jitter.probability", jitter.probability),
      .brightness = within("jitter.brightness", jitter.brightness, 0, 1e6),
      .contrast = within("jitter.contrast", jitter.contrast, 0, 1e6),
      .saturation = within("jitter.saturation", jitter.saturation, 0, 1e6),
      .hue = within("jitter.hue", jitter.hue, -0.5, 0.5),
      .grey_probability = checked("grey_probability", augmentation.grey_probability),
      .blur_probability = checked("blur.probability", augmentation.blur.probability),
      .blur_sigma = checked("blur.sigma", augmentation.blur.sigma),
      .blur_radius = blur_radius(augmentation.blur, views),
      .solarize_probability = checked("solarize_probability", augmentation.solarize_probability),
      .stats = {}};
  if (recipe.jitter_probability + recipe.grey_probability + recipe.blur_probability +
          recipe.solarize_probability ==
      0)
    return std::nullopt;
  if (views[1] != 1 && views[1] != 3)
    fail("augment: jitter, greyscale, blur and solarising need 1 or 3 channels, got {}", views[1]);
  std::ranges::copy(stats, recipe.stats.begin());
  return recipe;
}

void check_samples(const char* op, const Tensor& samples, const ViewOptions& options) {
  if (samples.dtype() != DType::i64 || samples.ndim() != 1)
    fail("{}: needs i64 samples of one dimension, got {} {}", op, samples.dtype(), samples.shape());
  if (options.views < 1) fail("{}: needs at least one view, got {}", op, options.views);
}

/// The keys are on the samples' device if that has the augmentation kernels, and else on the CPU.
ViewKeys view_keys(const char* op, Purpose purpose, const Tensor& samples, const Tensor& epoch,
                   const ViewOptions& options) {
  check_samples(op, samples, options);
  ViewKeys keys{RandomKey(options.seed, purpose), array_of(epoch), array_of(samples).contiguous(),
                options.first_view};
  if (has_fused(samples.device(), Fused::augmentation)) return keys;
  return {keys.key, keys.epoch.to(Device::cpu()), keys.samples.to(Device::cpu()), keys.first_view};
}

Shape shape_of_views(const Tensor& images, std::int64_t rows, Size2d size) {
  constexpr std::int64_t most = 1 << 15;
  if (std::min(size.height, size.width) < 0 || std::max(size.height, size.width) > most)
    fail("augment: a view's sides must be from 0 to {}, got {} by {}", most, size.height,
         size.width);
  const Shape& from = images.shape();
  const Shape shape{rows, from[1], size.height > 0 ? size.height : from[2],
                    size.width > 0 ? size.width : from[3]};
  if (from[2] * from[3] == 0 && shape.elements() > 0)
    fail("augment: images of shape {} have no pixel to resize", from);
  return shape;
}

/// Applies the vertical flips and the quarter turns, in place. Most runs have neither, so they are
/// ordinary ops and no part of the kernels.
void reorient(const Array& views, const Augmentation& augmentation, const ViewKeys& rows) {
  const double flips = checked("vertical_flip_probability", augmentation.vertical_flip_probability);
  if (flips == 0 && !augmentation.quarter_turns) return;
  const Shape& shape = views.shape();
  if (augmentation.quarter_turns && shape[2] != shape[3])
    fail<InputError>("quarter turns need square views, and these are {} by {}; give a --size",
                     shape[2], shape[3]);
  if (views.size() == 0) return;

  constexpr std::int64_t taken = 9;  // the kernels use a view's first draws
  const Array draws = Array::empty({shape[0], taken + 3}, DType::f64, views.device());
  backend(draws.device()).uniform_rows(rows, draws);
  Tensor x = constant(views);
  const auto sometimes = [&](std::int64_t draw, double probability, const Tensor& changed) {
    const Tensor is_chosen = select(constant(draws), 1, taken + draw) < probability;
    x = where(reshape(is_chosen, {-1, 1, 1, 1}), changed, x);
  };
  if (flips > 0) sometimes(0, flips, flip(x, 2));
  if (augmentation.quarter_turns) {
    sometimes(1, 0.5, flip(x, {2, 3}));
    sometimes(2, 0.5, transpose(flip(x, 3), 2, 3));
  }
  copy_into(array_of(x), views);
}

/// What one rank augments: plain images, and its own samples, which lie in the batch by `layout`.
struct OwnWork {
  Tensor images;
  Tensor samples;
  SplitLayout layout;
  std::vector<Tensor> checked;  ///< these carry the checks that the ranks have the same inputs
};

OwnWork work_by_samples(const Tensor& images, const Tensor& samples) {
  const Tensor whole = whole_of(images, layout_of(samples).group);
  return {whole, part_of(samples), layout_of(samples), {whole, part_of(samples)}};
}

/// Each rank takes the samples whose images it holds. A sample's index also keys its random
/// numbers, so those images keep their places, in an array that is otherwise never touched.
OwnWork work_by_images(const Tensor& images, const Tensor& samples) {
  const SplitLayout& held = layout_of(images);
  const Array& part = array_of(part_of(images));
  const Array placed = Array::empty(images.shape(), images.dtype(), images.device());
  for (std::int64_t next = 0; const auto& [begin, end] : held.own_ranges()) {
    copy_into(part.slice(0, next, next + end - begin), placed.slice(0, begin, end));
    next += end - begin;
  }
  const Tensor all = whole_of(samples, held.group);
  SplitLayout layout{held.group};
  std::vector<std::int64_t> own;
  for (const std::int64_t sample : all.to_vector<std::int64_t>()) {
    if (sample < 0 || sample >= held.size())
      fail("augment: sample {} is out of range for {} images", sample, held.size());
    const int owner = held.sliced(sample, sample + 1).runs[0].rank;
    layout.append({owner, 1});
    if (owner == held.group->rank()) own.push_back(sample);
  }
  return {constant(placed), tensor(own), layout, {part_of(images), all}};
}

}  // namespace

void check_images(const char* op, const Tensor& images) {
  if ((images.dtype() != DType::u8 && images.dtype() != DType::f32) || images.ndim() != 4) {
    fail("{}: needs u8 or f32 images [n, channels, height, width], got {} {}", op, images.dtype(),
         images.shape());
  }
}

formulas::ViewRecipe view_recipe(const Augmentation& augmentation) {
  return {.crop_area = checked("crop_area", augmentation.crop_area, 1),
          .crop_aspect = checked("crop_aspect", augmentation.crop_aspect),
          .flip_probability = checked("flip_probability", augmentation.flip_probability),
          .gamma = checked("gamma", augmentation.gamma),
          .brightness = checked("brightness", augmentation.brightness),
          .erase_probability = checked("erase_probability", augmentation.erase_probability),
          .erase_area = checked("erase_area", augmentation.erase_area, 1),
          .erase_aspect = checked("erase_aspect", augmentation.erase_aspect)};
}

PixelStatistics pixel_statistics(const Tensor& images) {
  check_images("pixel_statistics", images);
  if (images.size() == 0)
    fail("pixel_statistics: needs at least one pixel, got shape {}", images.shape());
  const bool has_bytes = images.dtype() == DType::u8;
  const Tensor rows = split_by_rows(has_bytes ? images : clamp(images, 0, 1));
  const Array host =
      array_of(is_global(rows) ? part_of(rows) : rows).to(Device::cpu()).contiguous();
  Tensor sums = has_bytes ? sums_of<std::uint8_t>(host) : sums_of<float>(host);
  if (is_global(rows)) sums = sum_over("pixel_statistics", sums, layout_of(rows).group);
  const std::int64_t count = images.size() / images.shape()[1];
  const std::vector<double> moments = (sums / count).to_vector<double>();
  const auto rounded = [&](double level) {
    return has_bytes ? std::round(level / 255 * 1e4) / 1e4 : std::round(level * 1e6) / 1e6;
  };

  PixelStatistics statistics{{}, {}};
  for (std::int64_t channel = 0; channel < host.shape()[1]; ++channel) {
    const double mean = moments[2 * channel];
    const double square = moments[2 * channel + 1];
    const double deviation = rounded(std::sqrt(std::max(0.0, square - mean * mean)));
    statistics.mean.push_back(rounded(mean));
    statistics.deviation.push_back(deviation > 0 ? deviation : 1);  // 1 for a constant channel
  }
  return statistics;
}

PixelStatistics imagenet_statistics() { return {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}}; }

Tensor normalize(const Tensor& images, const PixelStatistics& statistics) {
  check_images("normalize", images);
  const std::vector<formulas::ChannelStats> stats = channel_stats("normalize", statistics, images);
  const Tensor pairs = from_bytes(std::as_bytes(std::span(stats)), {stats.size(), 1, 2}, DType::f64)
                           .to(DType::f32)
                           .to(images.device());
  const Tensor scaled =
      images.dtype() == DType::u8 ? images.to(DType::f32) / 255 : clamp(images, 0, 1);
  return (scaled - slice(pairs, 2, 0, 1)) / slice(pairs, 2, 1, 2);
}

Tensor augment(const Tensor& images, const Tensor& samples, const Augmentation& augmentation,
               ViewOptions options) {
  const Tensor epoch = tensor<std::int64_t>({options.epoch});
  if (leading_input("augment", std::array{images, samples}, Source::current()) == nullptr)
    return views_of(images, samples, augmentation, epoch, DType::f32, options);
  check_images("augment", images);
  check_samples("augment", samples, options);
  const OwnWork own = is_global(images) ? work_by_images(split_by_rows(images), samples)
                                        : work_by_samples(images, samples);
  Tensor views = views_of(own.images, own.samples, augmentation, epoch, DType::f32, options);
  pass_on({"augment"}, Source::current(), own.checked, views);
  return make_global(views, own.layout.repeated(options.views));
}

Augmentation crop_and_flip(Range area) {
  return {.crop_area = area, .gamma = {1, 1}, .brightness = {1, 1}, .erase_probability = 0};
}

Augmentation photo_augmentation() {
  Augmentation photo = crop_and_flip({0.2, 1});
  photo.statistics = imagenet_statistics();
  photo.jitter.probability = 0.8;
  photo.grey_probability = 0.2;
  photo.blur.probability = 0.5;
  return photo;
}

std::vector<Tensor> multi_crop(const Tensor& images, const Tensor& samples,
                               const std::vector<Views>& kinds, ViewOptions options) {
  std::vector<Tensor> views;
  views.reserve(kinds.size());
  for (const auto& [augmentation, count] : kinds) {
    options.views = count;
    views.push_back(augment(images, samples, augmentation, options));
    options.first_view += count;
  }
  return views;
}

Tensor views_of(const Tensor& images, const Tensor& samples, const Augmentation& augmentation,
                const Tensor& epoch, DType dtype, ViewOptions options, bool is_cropped) {
  formulas::ViewRecipe recipe = view_recipe(augmentation);
  recipe.is_cropped = is_cropped;
  check_images("augment", images);
  const ViewKeys rows =
      view_keys("augment", Purpose::augmentation, samples.to(images.device()), epoch, options);
  const Device device = rows.samples.device();
  const Shape shape =
      shape_of_views(images, Shape{options.views, samples.size()}.elements(), augmentation.size);
  ViewSource source{recipe, array_of(images).contiguous().to(device),
                    channel_stats("augment", augmentation.statistics, images)};
  const auto color = color_recipe(augmentation, shape, source.stats);
  if (color) {  // erasing and normalising come last, so the colour kernel does them
    source.recipe.erase_probability = 0;
    std::ranges::fill(source.stats, formulas::ChannelStats{0, 1});
  }

  const Array out = Array::empty(shape, channels_last(4), computed(dtype), device);
  backend(device).augment(rows, source, out);
  if (color) backend(device).augment_color(rows, recipe, *color, out);
  reorient(out, augmentation, rows);
  return constant(out.to(images.device()).to(dtype));
}

Tensor shuffled_patches(const Tensor& samples, std::int64_t patches, ViewOptions options) {
  const Tensor epoch = tensor<std::int64_t>({options.epoch});
  if (!is_global(samples)) return patches_of(samples, patches, epoch, options);
  const Tensor own = patches_of(part_of(samples), patches, epoch, options);
  return make_global(own, layout_of(samples).repeated(options.views));
}

Tensor patches_of(const Tensor& samples, std::int64_t patches, const Tensor& epoch,
                  ViewOptions options) {
  const ViewKeys rows = view_keys("shuffled_patches", Purpose::patches, samples, epoch, options);
  if (patches < 1) fail("shuffled_patches: needs at least one patch, got {}", patches);
  const std::int64_t count = Shape{options.views, samples.size()}.elements();
  const Array draws = Array::empty({count, patches}, DType::f64, rows.samples.device());
  backend(draws.device()).uniform_rows(rows, draws);
  return argsort(constant(draws.to(samples.device())), 1);
}

}  // namespace weft::datasets
