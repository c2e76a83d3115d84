#include <weft/io/safetensors.h>
#include <weft/training/pretrained.h>

#include "autograd/engine/context.h"
#include "datasets/image/cropping.h"
#include "tensor/fail.h"
#include "training/loop/resolve_settings.h"
#include "training/model/encoders.h"
#include "training/model/layouts.h"
#include "training/model/weights.h"

namespace weft::training {
namespace {

/// What the weights record, with what the options override.
Settings settings_for(const WeightsSource& source, const EncoderInfo& info,
                      const PretrainedOptions& options) {
  Settings settings{
      .model = options.model.empty() ? info.model : options.model,
      .norm = info.norm,
      .size = options.size,
      .mean = options.mean.empty() ? info.statistics.mean : options.mean,
      .deviation = options.deviation.empty() ? info.statistics.deviation : options.deviation,
      .init = source.path()};
  check_input_settings(settings, info.images[1]);
  if (settings.model.empty())
    fail<InputError>("{} does not name its model; give --model, one of {}", settings.init,
                     fmt::join(model_names(), ", "));
  if (const std::optional<double>& fraction = options.crop_fraction) {
    if (!(*fraction >= datasets::least_crop_fraction && *fraction <= 1))
      fail<InputError>("--crop-fraction is {}; give from {} to 1", *fraction,
                       datasets::least_crop_fraction);
    settings.options["eval_crop"] = *fraction;
  }
  if (!info.model.empty()) take_architecture(settings, info);
  return settings;
}

}  // namespace

Tensor Pretrained::forward(const Tensor& images) {
  const Tensor found = encoder(datasets::normalize(images, preprocessing.statistics));
  return head ? (*head)(found) : found;
}

void Pretrained::declare(nn::Members& members) {
  members.child("encoder", encoder);
  if (head) members.child("head", *head);
}

Pretrained load_pretrained(const std::filesystem::path& weights, const PretrainedOptions& options) {
  const WeightsSource source(weights);
  const EncoderInfo info = source.info().value_or(
      EncoderInfo{.images = {0, 3, 224, 224}, .statistics = datasets::imagenet_statistics()});
  const Settings settings = settings_for(source, info, options);

  Pretrained loaded;
  loaded.model = settings.model;
  loaded.norm = settings.norm;
  loaded.layout = info.layout;
  const bool has_range = !options.value_range.empty();
  loaded.preprocessing = {info.images,
                          {settings.mean, settings.deviation},
                          has_range ? options.value_range : info.value_range,
                          info.rounds_to_bytes && !has_range,
                          resizing_in(settings.options)};
  Shape& shape = loaded.preprocessing.shape;
  if (options.size) shape[2] = shape[3] = *options.size;

  const SeedScope seed(0);  // loading leaves the caller's random sequence as it is
  Plan plan(settings, shape);
  Encoder encoder = make_encoder(plan);
  loaded.encoder = std::move(encoder.network);
  loaded.features = encoder.features;
  const std::int64_t classes = std::ssize(info.classes);
  if (const auto head = classes > 0 ? source.head(loaded.features, classes) : std::nullopt) {
    loaded.classes = info.classes;
    loaded.head.emplace(loaded.features, classes).load_state_dict(*head);
  }
  loaded.eval();
  return loaded;
}

void save_pretrained(const std::filesystem::path& file, Pretrained& model) {
  const Preprocessing& input = model.preprocessing;
  EncoderInfo info{.model = model.model,
                   .norm = model.norm,
                   .images = input.shape,
                   .statistics = input.statistics,
                   .value_range = input.value_range,
                   .rounds_to_bytes = input.rounds_to_bytes,
                   .layout = model.layout,
                   .resizing = input.resizing};
  if (model.model.empty() || input.shape.size() != 4)
    fail(
        "save_pretrained: needs the model's name and its input's shape; start from "
        "load_pretrained");
  NamedTensors tensors = stored_module(model.encoder).state_dict();
  if (model.head) {
    const Shape wanted{std::ssize(model.classes), model.features};
    if (model.head->weight.shape() != wanted || !model.head->bias.defined())
      fail(
          "save_pretrained: needs a head with a bias and weights of [classes, features], which is "
          "{}, got {}",
          wanted, model.head->weight.shape());
    info.classes = model.classes;
    for (const auto& [name, value] : model.head->state_dict()) tensors.add("head." + name, value);
  }
  io::save_safetensors(file, tensors, metadata_of(info));
}

}  // namespace weft::training
