#include "training/run/photo_defaults.h"

#include <algorithm>
#include <cmath>

#include "tensor/fail.h"
#include "training/loop/resolve_settings.h"

namespace weft::training {
namespace {

constexpr std::int64_t largest_size = 96;

/// Eight times the images get twice the steps.
std::int64_t epochs_for(std::int64_t images) {
  const double epochs = std::ceil(9 * std::pow(50'000 / static_cast<double>(images), 2.0 / 3));
  return std::llround(std::min(epochs, 200.0));
}

/// The side of the encoder's input without --size.
std::int64_t usual_size(const datasets::Images& images) {
  const Settings any{.batch = 2, .mean = {0.5}, .deviation = {0.5}};
  const Shape shape = input_shape(resolve_settings(any, images), images);
  return std::min(shape[2], shape[3]);
}

/// The largest size up to `most` that a ViT's patch divides.
std::int64_t in_whole_patches(std::int64_t most, const Settings& settings) {
  const auto given = settings.options.find("patch");
  const double usual = settings.model.starts_with("dinov2") ? 14 : 1;
  const double patch = given == settings.options.end() ? usual : given->second;
  return patch >= 1 && patch <= static_cast<double>(most) ? most - most % std::llround(patch)
                                                          : most;
}

}  // namespace

std::string choose_photo_defaults(Settings& settings, const std::set<std::string>& automatic,
                                  const datasets::Images& images) {
  if (automatic.empty() || images.channels() != 3 || images.size() < 2 || !settings.teacher.empty())
    return "";
  std::vector<std::string> chosen;
  const auto choose = [&](std::string key, auto& field, const auto& value) {
    if (!automatic.contains(key)) return;
    field = value;
    std::ranges::replace(key, '_', '-');
    chosen.push_back(fmt::format("--{} {}", key, value));
  };
  const auto choose_option = [&](const char* name, double value) {
    if (settings.options.emplace(name, value).second)
      chosen.push_back(fmt::format("--set {}={}", name, value));
  };

  // Pretrained weights keep their input, their optimizer settings, and at most the usual epochs.
  const bool is_new = settings.init.empty();
  choose("method", settings.method, "simclr");
  if (is_new && settings.model == "small") choose("model", settings.model, "convnet");
  if (is_new && automatic.contains("size") && usual_size(images) > largest_size)
    choose("size", settings.size, in_whole_patches(largest_size, settings));
  if (const std::int64_t epochs = epochs_for(images.size()); !settings.steps)
    choose("epochs", settings.epochs, is_new ? epochs : std::min(epochs, settings.epochs));
  if (is_new && settings.model == "convnet") {
    // A learning rate or an option that was given is meant for the method's own optimizer.
    const bool is_tuned = !automatic.contains("lr") || settings.options.contains("beta2");
    choose("optimizer", settings.optimizer, is_tuned ? std::string(settings.optimizer) : "muon");
  }
  if (is_new && settings.optimizer == "muon") {
    choose("lr", settings.lr, 0.02);
    choose("weight_decay", settings.weight_decay, 0.05);
  }
  if (is_new && settings.model == "convnet") choose_option("view_scale", 0.75);
  if (settings.method == "simclr") choose_option("temperature", 0.2);
  if (chosen.empty()) return "";
  return fmt::format("For these colour images, weft chose {}.", fmt::join(chosen, " "));
}

}  // namespace weft::training
