// Supervised fine-tuning. It is written for one process, and global tensors do the rest.
#include "training/classify/fine_tune.h"

#include <weft/autograd/backward.h>
#include <weft/autograd/ops.h>
#include <weft/datasets/loader.h>
#include <weft/optim/optimizer.h>
#include <weft/optim/schedules.h>

#include <cmath>

#include "autograd/engine/context.h"
#include "tensor/fail.h"
#include "training/classify/labels.h"
#include "training/loop/stopwatch.h"
#include "training/model/encoders.h"
#include "training/run/progress.h"
#include "training/run/unreadable.h"

namespace weft::training {
namespace {

/// The name up to its first index, such as "blocks.3" or "layer2.0"; or nothing if it has none.
std::string block_of(const std::string& name) {
  for (std::size_t begin = 0, end = 0; end != std::string::npos; begin = end + 1) {
    end = name.find('.', begin);
    if (name.find_first_not_of("0123456789", begin) == end) return name.substr(0, end);
  }
  return "";
}

/// The parameters by depth: those before the first block, each block's, and then any final norm's
/// together with the head's.
std::vector<std::vector<Tensor>> layers_of(nn::Sequential& encoder, const nn::Linear& head) {
  std::vector<std::vector<Tensor>> layers(1);
  std::string block;
  for (const auto& [name, parameter] : stored_module(encoder).named_parameters()) {
    if (block_of(name) != block) layers.emplace_back();
    block = block_of(name);
    layers.back().push_back(parameter);
  }
  if (!block.empty()) layers.emplace_back();
  for (const Tensor& parameter : head.parameters()) layers.back().push_back(parameter);
  return layers;
}

void add_layers(optim::Optimizer& optimizer, std::vector<std::vector<Tensor>> layers,
                double layer_decay) {
  for (double lr_scale = 1; !layers.empty(); layers.pop_back()) {
    std::vector<Tensor>& layer = layers.back();
    optimizer.add_group(layer, {.lr_scale = lr_scale});
    std::erase_if(layer, [](const Tensor& parameter) { return parameter.ndim() > 1; });
    optimizer.add_group(layer, {.lr_scale = lr_scale, .weight_decay = 0});
    lr_scale *= layer_decay;
  }
}

/// Grey images for an RGB model, or the reverse, are converted as they are read.
datasets::Images with_channels(const datasets::Images& images, std::int64_t channels) {
  if (images.channels() == channels) return images;
  const auto item = [images](std::int64_t index) {
    datasets::Images::Item found = images.item(index);
    if (auto* pixels = std::get_if<Tensor>(&found)) *pixels = pixels->to(Device::cpu());
    return found;
  };
  const datasets::Images converted(images.size(), item, channels);
  return images.range() ? converted.with_range(*images.range()) : converted;
}

datasets::LoaderOptions loading_for(const Pretrained& model, const FineTuneOptions& options,
                                    std::int64_t images) {
  const Preprocessing& input = model.preprocessing;
  datasets::Augmentation light = datasets::crop_and_flip({0.5, 1});
  light.flip_probability = options.flip ? 0.5 : 0;
  light.statistics = input.statistics;
  return {.batch = std::min(options.batch, images),
          .size = {input.shape[2], input.shape[3]},
          .views = {{light, 1}},
          .seed = options.seed,
          .dtype = model.head->weight.dtype(),
          .device = model.head->weight.device(),
          .global = true};
}

datasets::Part labelled_part(const Pretrained& model, const datasets::Part& data) {
  if (!model.head) fail("fine_tune: the model has no head; give it one from logistic_regression");
  if (!data.labels.defined() || data.labels.dtype() != DType::i64 ||
      data.labels.shape() != Shape{data.images.size()})
    fail("fine_tune: needs an i64 label for each of the {} images", data.images.size());
  const Tensor labels = data.labels.to(Device::cpu());
  const Tensor rows = indices_where(labels >= 0);
  const std::int64_t classes = model.head->weight.shape()[0];
  if (rows.size() == 0 || any(labels >= classes).item<bool>())
    fail("fine_tune: needs some labels, all below the head's {} outputs", classes);
  return {data.images.select(rows.to_vector<std::int64_t>()), index_select(labels, 0, rows)};
}

void check_finite(double value, std::int64_t step, double lr) {
  if (!std::isfinite(value))
    fail<Diverged>("fine-tuning diverged at step {}; try a --lr below {}", step, lr);
}

}  // namespace

void check_tuning(const FineTuneOptions& options) {
  if (std::min(options.epochs, options.batch) < 1)
    fail<InputError>("--epochs and --batch are {} and {}; give 1 or more", options.epochs,
                     options.batch);
  if (options.lr && !(*options.lr > 0 && std::isfinite(*options.lr)))
    fail<InputError>("--lr is {}; give a positive number", *options.lr);
  if (!(options.layer_decay >= 0 && options.layer_decay <= 1))
    fail<InputError>("--layer-decay is {}; give a number from 0 to 1", options.layer_decay);
  if (!(options.weight_decay >= 0 && std::isfinite(options.weight_decay)))
    fail<InputError>("--weight-decay is {}; give a number from 0 up", options.weight_decay);
}

double peak_lr(Pretrained& model, const FineTuneOptions& options) {
  const bool is_vit = dynamic_cast<nn::ViT*>(&stored_module(model.encoder)) != nullptr;
  return options.lr.value_or(is_vit ? 1e-4 : 5e-4);
}

void fine_tune(Pretrained& model, const datasets::Part& data, const FineTuneOptions& options,
               const dist::Group& group) {
  check_tuning(options);
  const auto [images, labels] = labelled_part(model, data);
  const datasets::LoaderOptions loading = loading_for(model, options, images.size());
  datasets::Loader loader(with_channels(images, model.preprocessing.shape[1]), loading, group);
  const Tensor weights = index_select(balanced_weights(labels), 0, labels).to(loading.dtype);

  nn::Sequential copy{model.encoder.clone(), model.head->clone()};
  auto& encoder = static_cast<nn::Sequential&>(copy[0]);
  auto& head = static_cast<nn::Linear&>(copy[1]);
  copy.eval();  // a few images would spoil a batch norm's statistics
  copy.replicate(group);
  optim::AdamW optimizer(copy.parameters(), {.weight_decay = options.weight_decay});
  add_layers(optimizer, layers_of(encoder, head), options.layer_decay);

  const double lr = peak_lr(model, options);
  const std::int64_t steps = options.epochs * loader.steps_per_epoch();
  const optim::WarmupCosine schedule{.lr = lr, .steps = steps, .warmup_steps = steps / 10};
  const Recording recording(true);
  Progress progress(steps, loading.batch);
  Stopwatch stopwatch;
  UnreadableImages unreadable;
  for (std::int64_t step = 0; step < steps; ++step) {
    const datasets::Batch batch = loader.next();
    const auto of_batch = [&](const Tensor& all) {
      return index_select(all, 0, batch.samples).to(*loading.device);
    };
    const Tensor loss =
        mean(of_batch(weights) * row_losses(copy(batch.views[0]), of_batch(labels)));
    optimizer.set_lr(schedule(step));
    optimizer.step(backward(loss));

    const StepReport report{step + 1, batch.epoch + 1, loss.item<double>(), 0, schedule(step)};
    check_finite(report.loss, report.step, lr);
    if (group.rank() == 0) progress.show(report, stopwatch.lap());
    unreadable.add(images, batch.skipped);
  }

  for (const std::string& warning : unreadable.share(group)) {
    if (group.rank() == 0) progress.warn(warning);
  }
  unreadable.check_few(std::ssize(unreadable.known), images.size());
  for (const Tensor& parameter : copy.parameters())
    check_finite(sum(detach(parameter)).item<double>(), steps, lr);
  model.encoder.load_state_dict(encoder.state_dict());
  model.head->load_state_dict(head.state_dict());
}

}  // namespace weft::training
