#include "training/loop/recipe.h"

#include <weft/autograd/ops.h>
#include <weft/datasets/dataset.h>
#include <weft/nn/batch_norm.h>
#include <weft/optim/layerwise.h>

#include <cmath>

#include "autograd/random/seed_scope.h"
#include "datasets/image/cropping.h"
#include "io/spelling.h"
#include "io/text.h"
#include "nn/splits.h"
#include "tensor/fail.h"
#include "tensor/kernels/bfloat16.h"
#include "tensor/runtime/devices.h"
#include "training/eval/weights_source.h"
#include "training/loop/encoders.h"
#include "training/methods/registry.h"

namespace weft::training {
namespace {

void check_round_settings(const Settings& settings) {
  const auto check = [](const char* flag, auto value, decltype(value) low, decltype(value) high,
                        const char* why = "") {
    if (!(value >= low && value <= high))
      fail<InputError>("--{} is {}; give from {} to {}{}", flag, value, low, high, why);
  };
  check("sync-every", settings.sync_every, 1, 1'000'000'000);
  check("fragments", settings.fragments, 1, settings.sync_every, ", which is --sync-every");
  check("sync-delay", settings.sync_delay, 0, settings.sync_every / settings.fragments,
        ", the steps from one round to the next");
  check("blend", settings.blend.value_or(0), 0, 1);
  check("outer-lr", settings.outer_lr, 1e-6, 1000);
  check("outer-momentum", settings.outer_momentum, 0, 0.999);
  if (settings.worker_parallel != "replicate" && settings.worker_parallel != "shard")
    fail<InputError>("--worker-parallel '{}' is unknown; use replicate or shard",
                     settings.worker_parallel);
  if (!settings.shares.empty())
    fail<InputError>("DiLoCo's workers share a batch evenly; give no shares");
}

void check_split_settings(const Settings& settings) {
  if (settings.parallel == "diloco") {
    check_round_settings(settings);
  } else if (settings.parallel != "replicate" && settings.parallel != "shard") {
    fail<InputError>("--parallel '{}' is unknown; use replicate, shard or diloco",
                     settings.parallel);
  }
  if (settings.norm != "batch" && settings.norm != "group")
    fail<InputError>("--norm '{}' is unknown; use batch or group", settings.norm);
  if (settings.batch_norm != "global" && settings.batch_norm != "per-chunk")
    fail<InputError>("--batch-norm '{}' is unknown; use global or per-chunk", settings.batch_norm);
  if (!settings.micro_batch) return;
  if (*settings.micro_batch < 1)
    fail<InputError>("--micro-batch is {}; give 1 or more", *settings.micro_batch);
  if (settings.norm == "batch" && settings.batch_norm == "global" &&
      !settings.model.starts_with("vit")) {
    fail<InputError>(
        "--micro-batch cannot be exact with batch norm, which needs the whole batch at once; give "
        "--norm group, or --batch-norm per-chunk to accept each chunk's statistics");
  }
}

void check_optimizer_settings(const Settings& settings) {
  if (!(settings.lr > 0) || !std::isfinite(settings.lr))
    fail<InputError>("--lr is {}; give a finite rate above 0", settings.lr);
  if (!(settings.weight_decay >= 0) || !std::isfinite(settings.weight_decay))
    fail<InputError>("--weight-decay is {}; give a finite number from 0 up", settings.weight_decay);
  if (!(settings.warmup >= 0 && settings.warmup <= 1))
    fail<InputError>("--warmup is {}; give a share of the steps, from 0 to 1", settings.warmup);
  if (settings.clip && !(*settings.clip > 0 && std::isfinite(*settings.clip)))
    fail<InputError>("--clip is {}; give a finite norm above 0", *settings.clip);
}

std::unique_ptr<optim::Optimizer> optimizer_for(Plan& plan, const std::vector<Tensor>& parameters) {
  const Settings& settings = plan.settings();
  const double lr = settings.lr;
  const double decay = settings.weight_decay;
  if (settings.optimizer == "adamw") {
    const double beta2 = plan.fraction("beta2", 0.999);
    if (beta2 == 1) fail<InputError>("--set beta2=1 does not fit; give a number below 1");
    return std::make_unique<optim::AdamW>(
        parameters, optim::AdamWOptions{.lr = lr, .beta2 = beta2, .weight_decay = decay});
  }
  if (settings.optimizer == "sgd")
    return std::make_unique<optim::SGD>(
        parameters, optim::SGDOptions{.lr = lr, .momentum = 0.9, .weight_decay = decay});
  if (settings.optimizer != "lars")
    fail<InputError>("--optimizer '{}' is unknown; use adamw, sgd or lars", settings.optimizer);
  return std::make_unique<optim::LARS>(
      parameters,
      optim::LARSOptions{.lr = lr, .weight_decay = decay, .trust = plan.positive("trust", 1e-3)});
}

void refuse_unknown_options(const Plan& plan) {
  std::vector<std::string> known;
  known.reserve(plan.options().size());
  for (const auto& [name, value] : plan.options()) known.push_back(name);
  for (const auto& [name, value] : plan.settings().options) {
    if (plan.options().contains(name)) continue;
    fail<InputError>("--set {} is unknown to '{}' with '{}' and {}; {}", name,
                     plan.settings().method, plan.settings().model, plan.settings().optimizer,
                     io::suggestion(name, known));
  }
}

void check_settings(const Settings& settings, std::int64_t count) {
  if (settings.views != "plain" && settings.views != "photo")
    fail<InputError>("--views '{}' is unknown; use plain or photo", settings.views);
  check_split_settings(settings);
  if (!is_floating(settings.dtype))
    fail<InputError>("--dtype {} cannot train; use f32, f64 or bf16", settings.dtype);
  check_optimizer_settings(settings);
  if (settings.batch < 2) {
    fail<InputError>("--batch is {}, but the losses compare images; give 2 or more",
                     settings.batch);
  }
  if (settings.batch > count) {
    fail<InputError>("--batch {} is larger than the data's {} training images; {}", settings.batch,
                     count, count < 2 ? "give more data" : fmt::format("give {} or less", count));
  }
  constexpr std::int64_t most = 1'000'000'000;
  const std::int64_t length = settings.steps.value_or(settings.epochs);
  if (length < 1 || length > most) {
    fail<InputError>("--{} is {}; give from 1 to {}", settings.steps ? "steps" : "epochs", length,
                     most);
  }
}

/// The usual shorter side of a few of the images, up to 224, made a multiple of the patches'.
std::int64_t usual_size(const datasets::Images& images) {
  std::vector<std::int64_t> sides;
  std::string fault;
  for (const std::int64_t index : sample_of(images, 1000)) {
    try {
      const datasets::Extent extent = datasets::decoder_of(images.item(index))->extent();
      sides.push_back(std::min(extent.width, extent.height));
    } catch (const InputError& error) {
      if (fault.empty())
        fault = fmt::format("{}: {}", io::printable(images.name(index)), error.what());
    }
    if (sides.size() == 15) break;
  }
  if (sides.empty())
    fail<InputError>("none of the images that were tried can be read, such as {}", fault);
  std::ranges::sort(sides);
  const std::int64_t side = std::min<std::int64_t>(sides[sides.size() / 2], 224);
  return side < 4 ? side : side - side % (side > 64 ? 16 : 4);
}

datasets::PixelStatistics usual_statistics(const Settings& settings,
                                           const datasets::Images& images) {
  if (images.channels() == 3 && !images.range()) return datasets::imagenet_statistics();
  if (images.pixels().defined()) return datasets::pixel_statistics(images.pixels());
  datasets::PixelStatistics statistics;
  datasets::centre_crops(
      images.select(sample_of(images, 256)), {.size = *settings.size, .batch = 256},
      [&](const datasets::Crops& crops) { statistics = datasets::pixel_statistics(crops.pixels); });
  return statistics;
}

/// Unless the settings say otherwise, an encoder is fed as it was when weft trained it.
void take_input_from_weights(Settings& settings, const datasets::Images& images) {
  const std::optional<EncoderInfo> info = WeightsSource(settings.init).info();
  if (!info) return;
  const Shape& was = info->images;
  const Tensor& pixels = images.pixels();
  const bool has_size =
      pixels.defined() && pixels.shape()[2] == was[2] && pixels.shape()[3] == was[3];
  if (!settings.size && !has_size && was[2] == was[3]) settings.size = was[2];
  if (was[1] != images.channels()) return;
  if (settings.mean.empty()) settings.mean = info->statistics.mean;
  if (settings.deviation.empty()) settings.deviation = info->statistics.deviation;
}

std::vector<nn::Module*> batch_norms_in(nn::Module& module) {
  std::vector<nn::Module*> norms = module.modules();
  std::erase_if(norms,
                [](nn::Module* one) { return dynamic_cast<nn::BatchNorm*>(one) == nullptr; });
  return norms;
}

/// Heads that start at random would undo pretrained weights at the full learning rate, and so would
/// statistics of a few augmented images. Returns the encoder's share of the learning rate.
double protect_pretrained(Plan& plan, Method& method) {
  const Settings& settings = plan.settings();
  const auto applies = [&](const char* option) {
    return !settings.init.empty() || settings.options.contains(option);
  };
  if (applies("frozen_batch_norm") && plan.count("frozen_batch_norm", 1, /*least=*/0) > 0) {
    std::vector<nn::Module*> encoders{&method.encoder};
    for (nn::Module* module : method.modules()) {
      if (auto* teacher = dynamic_cast<Teacher*>(module)) encoders.push_back(&teacher->encoder);
    }
    for (nn::Module* encoder : encoders) {
      for (nn::Module* norm : batch_norms_in(*encoder)) norm->eval();
    }
  }
  return applies("encoder_lr") ? plan.number("encoder_lr", 0.005) : 1;
}

}  // namespace

void check_input(const Settings& settings, std::int64_t channels) {
  constexpr std::int64_t largest = 4096;
  if (settings.size && (*settings.size < 1 || *settings.size > largest))
    fail<InputError>("--size is {}; give from 1 to {}", *settings.size, largest);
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

Settings settled(Settings settings, const datasets::Images& images) {
  if (settings.views.empty()) settings.views = images.channels() == 3 ? "photo" : "plain";
  check_settings(settings, images.size());
  if (!settings.init.empty()) take_input_from_weights(settings, images);
  check_input(settings, images.channels());
  if (!images.pixels().defined()) {
    settings.size = settings.size.value_or(usual_size(images));
    // An encoder of one's own pictures should load in torchvision, at any size.
    if (is_resnet(settings.model) && settings.init.empty())
      settings.options.emplace("small_stem", 0);
  }
  if (settings.mean.empty() || settings.deviation.empty()) {
    const datasets::PixelStatistics usual = usual_statistics(settings, images);
    if (settings.mean.empty()) settings.mean = usual.mean;
    if (settings.deviation.empty()) settings.deviation = usual.deviation;
  }
  return settings;
}

void check_batch_for(const Settings& settings, int workers) {
  if (settings.batch / 2 >= workers) return;
  fail<InputError>(
      "--batch {} leaves some of {} workers fewer than two images to compare; give {} or more",
      settings.batch, workers, 2 * workers);
}

std::int64_t steps_of(const Settings& settings, std::int64_t images) {
  return settings.steps.value_or(settings.epochs * (images / settings.batch));
}

Shape shape_of(const Settings& settings, const datasets::Images& images) {
  if (!settings.size) return images.pixels().shape();
  return {images.size(), images.channels(), *settings.size, *settings.size};
}

bool is_sharded(const Settings& settings) {
  return (settings.parallel == "diloco" ? settings.worker_parallel : settings.parallel) == "shard";
}

dist::Share rows_for(const Settings& settings, const dist::Group& group) {
  if (settings.shares.empty()) return group.share(settings.batch);
  return nn::rows_by_shares("Trainer", settings.shares, settings.batch, group);
}

Start start_of(const Settings& settings, const Shape& images, Device device,
               const dist::Group& group) {
  check_supports(device, settings.dtype);
  const SeedScope seed(settings.seed);
  Plan plan(settings, images);
  std::unique_ptr<Method> method = recipe_named(settings.method).build(plan);
  if (method->views.empty()) fail("Trainer: the method '{}' has no views", settings.method);
  method->to(computed(settings.dtype));
  method->to(device);
  is_sharded(settings) ? method->shard(group) : method->replicate(group);

  const std::vector<Tensor> parameters = method->parameters();
  std::unique_ptr<optim::Optimizer> optimizer = optimizer_for(plan, parameters);
  const auto add_groups = [&](std::vector<Tensor> some, double lr_scale) {
    optimizer->add_group(some, {.lr_scale = lr_scale});
    std::erase_if(some, [](const Tensor& parameter) { return parameter.ndim() > 1; });
    optimizer->add_group(some, {.lr_scale = lr_scale, .weight_decay = 0, .adapt = false});
  };
  add_groups(parameters, 1);
  add_groups(method->encoder.parameters(), protect_pretrained(plan, *method));
  refuse_unknown_options(plan);
  for (auto& [view, count] : method->views) {
    view.statistics = {settings.mean, settings.deviation};
    if (view.size.height == 0) view.size.height = images[2];
    if (view.size.width == 0) view.size.width = images[3];
  }
  return {std::move(method), std::move(optimizer), plan.options()};
}

nn::Sequential initial_encoder(Settings settings, const Shape& images) {
  settings.init.clear();
  const SeedScope seed(settings.seed);
  Plan plan(settings, images);
  const std::vector<std::string> known = method_names();
  if (std::ranges::find(known, settings.method) == known.end()) return make_encoder(plan).network;
  return std::move(recipe_named(settings.method).build(plan)->encoder);
}

nn::Sequential calibrated(const nn::Sequential& trained, const datasets::Images& images,
                          const Shape& shape, const datasets::PixelStatistics& statistics) {
  nn::Sequential encoder = trained.clone();
  const std::vector<nn::Module*> norms = batch_norms_in(encoder);
  const bool are_frozen = std::ranges::none_of(norms, &nn::Module::is_training);
  encoder.eval();
  if (are_frozen) return encoder;
  const Tensor weight = encoder.parameters().front();
  const std::int64_t count = shape[2] * shape[3] <= 64 * 64 ? 10'000 : 2'000;
  nn::recompute_statistics(encoder, [&] {
    datasets::centre_crops(
        images.select(sample_of(images, count)), crops_for(shape),
        [&](const datasets::Crops& crops) {
          if (crops.samples.size() > 1)
            std::ignore = encoder(datasets::normalize(crops.pixels.to(weight.device()), statistics)
                                      .to(weight.dtype()));
        });
  });
  return encoder;
}

std::vector<std::int64_t> sample_of(const datasets::Images& images, std::int64_t most) {
  return slice(datasets::shuffled(images.size(), 0, 0), 0, 0, std::min(most, images.size()))
      .to_vector<std::int64_t>();
}

datasets::CropOptions crops_for(const Shape& shape) {
  constexpr std::int64_t pixels = 1 << 20;
  return {.size = {shape[2], shape[3]},
          .channels = shape[1],
          .batch = std::clamp<std::int64_t>(pixels / (shape[2] * shape[3]), 16, 250)};
}

}  // namespace weft::training
