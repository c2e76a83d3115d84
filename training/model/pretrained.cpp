#include <weft/io/safetensors.h>
#include <weft/tensor/version.h>
#include <weft/training/pretrained.h>

#include "autograd/engine/context.h"
#include "io/json.h"
#include "tensor/fail.h"
#include "training/loop/resolve_settings.h"
#include "training/model/encoders.h"
#include "training/model/weights.h"
#include "training/run/summary.h"

namespace weft::training {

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
  const Settings settings{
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

  Pretrained loaded;
  loaded.model = settings.model;
  loaded.norm = settings.norm;
  const bool has_range = !options.value_range.empty();
  loaded.preprocessing = {info.images,
                          {settings.mean, settings.deviation},
                          has_range ? options.value_range : info.value_range,
                          info.rounds_to_bytes && !has_range};
  Shape& shape = loaded.preprocessing.shape;
  if (options.size) shape[2] = shape[3] = *options.size;

  const SeedScope seed(0);  // loading leaves the caller's random sequence as it is
  Plan plan(settings, shape);
  Encoder encoder = make_encoder(plan);
  loaded.encoder = std::move(encoder.network);
  loaded.features = encoder.features;
  if (!info.classes.empty()) {
    const NamedTensors stored = source.tensors();
    loaded.classes = info.classes;
    loaded.head.emplace(loaded.features, std::ssize(loaded.classes));
    loaded.head->load_state_dict(
        {{"weight", stored.at("head.weight")}, {"bias", stored.at("head.bias")}});
  }
  loaded.eval();
  return loaded;
}

void save_pretrained(const std::filesystem::path& file, Pretrained& model) {
  using Json = nlohmann::json;
  const Preprocessing& input = model.preprocessing;
  io::Metadata metadata{
      {"format_version", std::to_string(run_format_version)},
      {"weft_version", version()},
      {"model", model.model},
      {"norm", model.norm},
      {"input_shape", Json{input.shape[1], input.shape[2], input.shape[3]}.dump()},
      {"mean", Json(input.statistics.mean).dump()},
      {"deviation", Json(input.statistics.deviation).dump()}};
  if (!input.rounds_to_bytes) metadata["value_range"] = Json(input.value_range).dump();
  NamedTensors tensors = stored_module(model.encoder).state_dict();
  if (model.head) {
    metadata["classes"] = Json(model.classes).dump();
    for (const auto& [name, value] : model.head->state_dict()) tensors.add("head." + name, value);
  }
  io::save_safetensors(file, tensors, metadata);
}

}  // namespace weft::training
