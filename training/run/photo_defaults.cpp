#include "training/run/photo_defaults.h"

#include <weft/training/method.h>

#include <algorithm>
#include <cmath>

#include "tensor/fail.h"
#include "training/loop/resolve_settings.h"
#include "training/model/weights.h"

namespace weft::training {
namespace {

/// The defaults for that many photographs. The size is an upper limit. The batch, the optimizer,
/// the learning rate, the weight decay and the options apply only if the method is chosen too.
Settings photo_settings(std::int64_t images) {
  Settings photo = defaults_for("simclr");
  photo.model = "convnet";
  photo.size = 96;
  const double epochs = std::ceil(7 * std::pow(50'000 / static_cast<double>(images), 2.0 / 3));
  photo.epochs = std::llround(std::min(epochs, 200.0));
  photo.batch = 128;
  photo.optimizer = "adamw";
  photo.lr = 6e-3;
  photo.weight_decay = 0.2;
  photo.options["temperature"] = 0.2;
  return photo;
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
  if (images.channels() != 3 || images.size() < 2 || !settings.teacher.empty()) return "";
  const Settings photo = photo_settings(images.size());
  std::vector<std::string> chosen;
  const auto choose = [&](std::string key, auto& field, const auto& value) {
    if (!automatic.contains(key)) return;
    field = value;
    std::ranges::replace(key, '_', '-');
    chosen.push_back(fmt::format("--{} {}", key, value));
  };

  // Pretrained weights keep their input, their optimizer settings, and at most the usual epochs.
  const bool is_new = settings.init.empty();
  choose("method", settings.method, photo.method);
  if (settings.model == "small" && (is_new || !WeightsSource(settings.init).info()))
    choose("model", settings.model, photo.model);
  if (const std::int64_t most = photo.size.value_or(0);
      is_new && automatic.contains("size") && usual_size(images) > most)
    choose("size", settings.size, in_whole_patches(most, settings));
  if (!settings.steps)
    choose("epochs", settings.epochs,
           is_new ? photo.epochs : std::min(photo.epochs, settings.epochs));
  if (automatic.contains("method")) {
    if (is_new) choose("batch", settings.batch, std::min(photo.batch, images.size()));
    if (is_new && automatic.contains("optimizer")) {  // the other two are tuned for this one
      choose("optimizer", settings.optimizer, photo.optimizer);
      choose("lr", settings.lr, photo.lr);
      choose("weight_decay", settings.weight_decay, photo.weight_decay);
    }
    for (const auto& [name, value] : photo.options) {
      if (settings.options.emplace(name, value).second)
        chosen.push_back(fmt::format("--set {}={}", name, value));
    }
  }
  if (chosen.empty()) return "";
  return fmt::format("For these colour images, weft chose {}.", fmt::join(chosen, " "));
}

}  // namespace weft::training
