#include "training/loop/resolve_settings.h"

#include <weft/datasets/loader.h>

#include <cmath>

#include "datasets/image/cropping.h"
#include "io/text.h"
#include "tensor/fail.h"
#include "training/loop/frozen_teacher.h"
#include "training/model/encoders.h"
#include "training/model/weights.h"
#include "training/run/run_data.h"
#include "training/run/settings_table.h"

namespace weft::training {
namespace {

template <class T>
void check_range(const char* flag, T value, std::type_identity_t<T> low,
                 std::type_identity_t<T> high, const char* why = "") {
  if (!(value >= low && value <= high))
    fail<InputError>("--{} is {}; give from {} to {}{}", flag, value, low, high, why);
}

void check_diloco_settings(const Settings& settings) {
  check_range("fragments", settings.fragments, 1, settings.sync_every, ", which is --sync-every");
  check_range("sync-delay", settings.sync_delay, 0, settings.sync_every / settings.fragments,
              ", the steps from one round to the next");
  check_range("blend", settings.blend.value_or(0), 0, 1);
  check_range("outer-lr", settings.outer_lr, 1e-6, 1000);
  check_range("outer-momentum", settings.outer_momentum, 0, 0.999);
  if (!settings.shares.empty())
    fail<InputError>("DiLoCo's workers split a batch evenly; give no shares");
}

void check_optimizer_settings(const Settings& settings) {
  if (!(settings.lr > 0) || !std::isfinite(settings.lr))
    fail<InputError>("--lr is {}; give a finite learning rate above 0", settings.lr);
  if (!(settings.weight_decay >= 0) || !std::isfinite(settings.weight_decay))
    fail<InputError>("--weight-decay is {}; give a finite number from 0 up", settings.weight_decay);
  if (!(settings.warmup >= 0 && settings.warmup <= 1))
    fail<InputError>("--warmup is {}; give a fraction of the steps, from 0 to 1", settings.warmup);
  if (settings.clip && !(*settings.clip > 0 && std::isfinite(*settings.clip)))
    fail<InputError>("--clip is {}; give a finite norm above 0", *settings.clip);
}

void check_settings(const Settings& settings, std::int64_t count) {
  check_against_table({.settings = settings});
  check_teacher_settings(settings);
  if (settings.parallel == "diloco") check_diloco_settings(settings);
  if (settings.micro_batch && settings.norm == "batch" && settings.batch_norm == "global" &&
      !is_vit(settings.model)) {
    fail<InputError>(
        "--micro-batch cannot be exact with batch norm, which needs the whole batch at once; give "
        "--norm group, or --batch-norm per-chunk to accept each micro-batch's statistics");
  }
  check_optimizer_settings(settings);
  if (settings.batch < 2) {
    fail<InputError>("--batch is {}, but the losses compare images; give 2 or more",
                     settings.batch);
  }
  if (settings.batch > count) {
    fail<InputError>("--batch {} is larger than the data's {} training images; {}", settings.batch,
                     count, count < 2 ? "give more data" : fmt::format("give {} or less", count));
  }
}

/// The median shorter side of a few images, up to 224, rounded down to a multiple of a ViT's patch.
std::int64_t default_size(const datasets::Images& images) {
  std::vector<std::int64_t> sides;
  std::string first_error;
  for (const std::int64_t index : fixed_sample(images, 1000)) {
    try {
      const datasets::Extent extent = datasets::open_image(images.item(index))->extent();
      sides.push_back(std::min(extent.width, extent.height));
    } catch (const InputError& error) {
      if (first_error.empty())
        first_error = fmt::format("{}: {}", io::printable(images.name(index)), error.what());
    }
    if (sides.size() == 15) break;
  }
  if (sides.empty())
    fail<InputError>("none of the images that were tried can be read, such as {}", first_error);
  std::ranges::sort(sides);
  const std::int64_t side = std::min<std::int64_t>(sides[sides.size() / 2], 224);
  return side < 4 ? side : side - side % (side > 64 ? 16 : 4);
}

datasets::PixelStatistics default_statistics(const Settings& settings,
                                             const datasets::Images& images) {
  if (images.channels() == 3 && !images.range()) return datasets::imagenet_statistics();
  if (images.pixels().defined()) return datasets::pixel_statistics(images.pixels());
  datasets::PixelStatistics statistics;
  datasets::centre_crops(
      images.select(fixed_sample(images, 256)), {.size = *settings.size, .batch = 256},
      [&](const datasets::Crops& crops) { statistics = datasets::pixel_statistics(crops.pixels); });
  return statistics;
}

/// Unless the settings say otherwise, an encoder gets the inputs that it was trained on.
void take_input_from_weights(Settings& settings, const datasets::Images& images) {
  const std::optional<EncoderInfo> info = WeightsSource(settings.init).info();
  if (!info) return;
  take_architecture(settings, *info);
  const Shape& trained = info->images;
  const Tensor& pixels = images.pixels();
  const bool has_size =
      pixels.defined() && pixels.shape()[2] == trained[2] && pixels.shape()[3] == trained[3];
  if (!settings.size && !has_size && trained[2] == trained[3]) settings.size = trained[2];
  if (trained[1] != images.channels()) return;
  if (settings.mean.empty()) settings.mean = info->statistics.mean;
  if (settings.deviation.empty()) settings.deviation = info->statistics.deviation;
}

}  // namespace

void check_input_settings(const Settings& settings, std::int64_t channels) {
  check_range("size", settings.size.value_or(1), 1, 4096);
  const auto check = [&](const char* flag, const std::vector<double>& values, double above,
                         const char* kind) {
    const auto fits = [&](double value) { return value > above && value <= 1; };
    if ((values.size() <= 1 || std::ssize(values) == channels) && std::ranges::all_of(values, fits))
      return;
    fail<InputError>(
        "--{} is {}; give one number, or one for each of the {} channels, {} for pixels in [0, 1]",
        flag, fmt::join(values, ","), channels, kind);
  };
  check("mean", settings.mean, -1e-9, "from 0 to 1");
  check("deviation", settings.deviation, 0, "above 0 and up to 1");
}

Settings resolve_settings(Settings settings, const datasets::Images& images) {
  if (settings.views.empty()) settings.views = images.channels() == 3 ? "photo" : "plain";
  check_settings(settings, images.size());
  if (!settings.init.empty()) take_input_from_weights(settings, images);
  check_input_settings(settings, images.channels());
  if (!images.pixels().defined()) {
    settings.size = settings.size.value_or(default_size(images));
    // With the standard stem, the encoder loads in torchvision whatever the images' size.
    if (is_resnet(settings.model) && settings.init.empty())
      settings.options.emplace("small_stem", 0);
  }
  if (settings.mean.empty() || settings.deviation.empty()) {
    const datasets::PixelStatistics defaults = default_statistics(settings, images);
    if (settings.mean.empty()) settings.mean = defaults.mean;
    if (settings.deviation.empty()) settings.deviation = defaults.deviation;
  }
  return settings;
}

void check_batch_for(const Settings& settings, int workers) {
  if (settings.batch / 2 >= workers) return;
  fail<InputError>(
      "--batch {} leaves some of {} workers fewer than two images to compare; give {} or more",
      settings.batch, workers, 2 * workers);
}

bool is_set(const Settings& settings, const std::string& option) {
  const auto found = settings.options.find(option);
  return found != settings.options.end() && found->second > 0;
}

std::int64_t total_steps(const Settings& settings, std::int64_t images) {
  return settings.steps.value_or(settings.epochs * (images / settings.batch));
}

Shape input_shape(const Settings& settings, const datasets::Images& images) {
  if (!settings.size) return images.pixels().shape();
  return {images.size(), images.channels(), *settings.size, *settings.size};
}

}  // namespace weft::training
