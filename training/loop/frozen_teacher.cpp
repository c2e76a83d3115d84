#include "training/loop/frozen_teacher.h"

#include <weft/autograd/factories.h>
#include <weft/autograd/image_ops.h>
#include <weft/autograd/ops.h>
#include <weft/autograd/scopes.h>
#include <weft/dist/collectives.h>
#include <weft/nn/vit.h>
#include <weft/training/evaluation.h>

#include <numeric>

#include "dist/collectives/long_timeout.h"
#include "tensor/fail.h"
#include "tensor/kernels/bfloat16.h"
#include "training/eval/inference.h"
#include "training/loop/resolve_settings.h"
#include "training/model/build_model.h"
#include "training/model/layouts.h"

namespace weft::training {
namespace {

/// Calls `load`, and makes its errors name the teacher's flags in place of the student's.
template <class Load>
auto as_teacher(const Load& load) try {
  return load();
} catch (const InputError& error) {
  std::string message = error.what();
  for (const char* flag : {"--model", "--size"}) {
    for (std::size_t at = 0; (at = message.find(flag, at)) != std::string::npos;)
      message.insert(at + 2, "teacher-");
  }
  fail<InputError>("--teacher: {}", message.substr(0, message.find(", or give --mean")));
}

/// A teacher reads small images better when they are enlarged, but beyond three times their size
/// it costs far more than the student gains.
Pretrained load_teacher(const Settings& settings, const Shape& student) {
  PretrainedOptions options{.model = settings.teacher_model, .size = settings.teacher_size};
  Pretrained model = load_pretrained(settings.teacher, options);
  const auto* vit = dynamic_cast<const nn::ViT*>(&model.encoder[0]);
  const std::int64_t patch = vit != nullptr ? vit->options().patch : 1;
  const auto wanted = std::max<std::int64_t>({3 * student[2], 3 * student[3], 64});
  const std::int64_t enough = (wanted + patch - 1) / patch * patch;
  if (options.size || model.preprocessing.shape[2] <= enough) return model;
  options.size = enough;
  return load_pretrained(settings.teacher, options);
}

bool has_fast_bf16(Device device) {
  return device.is_cpu() && describe(device).find("with bf16") != std::string::npos;
}

/// [1 or channels, 1, 1], like `x`.
Tensor by_channel(const std::vector<double>& values, const Tensor& x) {
  return tensor(values, {values.size(), 1, 1}).to(x.dtype()).to(x.device());
}

}  // namespace

void check_teacher_settings(const Settings& settings) {
  const bool is_needed = recipe_named(settings.method).needs_teacher;
  if (settings.teacher.empty()) {
    if (is_needed)
      fail<InputError>("--method {} needs a trained model to learn from; give --teacher",
                       settings.method);
    const char* idle = settings.teacher_size                ? "size"
                       : !settings.teacher_model.empty()    ? "model"
                       : !settings.teacher_features.empty() ? "features"
                                                            : nullptr;
    if (idle != nullptr) fail<InputError>("--teacher-{} has no effect without --teacher", idle);
    return;
  }
  if (!is_needed)
    fail<InputError>("--method {} takes no --teacher; leave out one of them, or give --init",
                     settings.method);
  if (settings.parallel == "diloco" && settings.teacher_features == "once")
    throw InputError(
        "DiLoCo's workers cannot share features that are computed once; leave out "
        "--teacher-features, or --parallel diloco");
}

EncoderInfo teacher_info(const std::string& teacher) {
  return as_teacher([&] { return WeightsSource(teacher).info().value_or(EncoderInfo()); });
}

std::string teacher_fingerprint(const std::string& teacher) {
  const EncoderInfo info = teacher_info(teacher);
  std::string options;
  for (const Options& part : {info.layout, options_of(info.resizing)}) {
    for (const auto& [name, value] : part) options += fmt::format(", {} {}", name, value);
  }
  return fmt::format(
      "{}, mean {}, std {}{}", as_teacher([&] { return WeightsSource(teacher).fingerprint(); }),
      fmt::join(info.statistics.mean, ","), fmt::join(info.statistics.deviation, ","), options);
}

}  // namespace weft::training

namespace weft::detail {

using namespace training;

FrozenTeacher::FrozenTeacher(Settings& settings, datasets::Images images, Device device,
                             dist::Group group)
    : images_(std::move(images)),
      device_(device),
      group_(std::move(group)),
      model_(as_teacher([&] { return load_teacher(settings, input_shape(settings, images_)); })),
      width_(model_->features) {
  const Shape& shape = model_->preprocessing.shape;
  if (const std::int64_t given = images_.channels();
      given != shape[1] && given != 1 && !(given == 3 && shape[1] == 1))
    fail<InputError>("the images have {} channels, and --teacher takes {}", given, shape[1]);
  if (shape[2] == shape[3]) settings.teacher_size = shape[2];
  if (settings.teacher_features.empty()) {
    const bool repeats = total_steps(settings, images_.size()) * settings.batch > images_.size();
    settings.teacher_features = repeats && settings.parallel != "diloco" ? "once" : "every-step";
  }
  settings_ = settings;
  model_->freeze();
  model_->to(computed(settings.dtype));
  model_->to(device);
}

/// A block is the same on any number of ranks, and so is its rounding. The row of an image that
/// cannot be read is 0.
Tensor FrozenTeacher::features_of_block(std::int64_t first,
                                        std::vector<datasets::Unreadable>& unreadable) {
  std::vector<std::int64_t> rows(
      std::clamp<std::int64_t>(images_.size() - first, 0, FeatureFile::block_rows));
  Tensor block = zeros({rows.size(), width_});
  if (rows.empty()) return block;
  std::iota(rows.begin(), rows.end(), first);
  const MixedPrecision precision(settings_.dtype == DType::bf16 || has_fast_bf16(device_));
  const Preprocessing& input = model_->preprocessing;
  const Embedded found = embed_images(model_->encoder, images_.select(rows), input.shape,
                                      input.statistics, device_, {}, input.resizing);
  for (const auto& [index, cause] : found.unreadable) unreadable.push_back({first + index, cause});
  return scatter_add(block, 0, expand(unsqueeze(found.samples, 1), found.features.shape()),
                     found.features.to(Device::cpu()));
}

void FrozenTeacher::cache(const std::filesystem::path& file, const std::string& key,
                          const Progress& progress) {
  const dist::LongTimeout timeout(group_);
  const std::int64_t count = images_.size();
  if (group_.rank() == 0) {
    const Preprocessing& input = model_->preprocessing;
    const Shape& shape = input.shape;
    const auto is_unreadable = [&](std::int64_t row) {
      return !embed_images(model_->encoder, images_.select(std::vector{row}), shape,
                           input.statistics, device_, {}, input.resizing)
                  .unreadable.empty();
    };
    file_.emplace(file,
                  fmt::format("{} at {} x {}{}; {}", model_->model, shape[3], shape[2],
                              settings_.dtype == DType::f64 ? " in f64" : "", key),
                  Shape{count, width_}, is_unreadable);
  }
  auto done = dist::broadcast(tensor<std::int64_t>({file_ ? file_->rows() : 0}), group_)
                  .item<std::int64_t>();
  if (progress) progress(done, {});
  while (done < count) {
    std::vector<datasets::Unreadable> unreadable;
    const Tensor blocks = dist::gather(
        features_of_block(done + group_.rank() * FeatureFile::block_rows, unreadable), group_);
    done = std::min(done + group_.size() * FeatureFile::block_rows, count);
    if (progress) progress(done, unreadable);
    if (file_) file_->append(blocks);
  }
  dist::barrier(group_);
  is_cached_ = true;
  model_.reset();
  release_cached_memory(device_);
}

/// The teacher sees what the student sees, with its own size, channels and normalisation.
Tensor FrozenTeacher::features_of_views(const Tensor& views) {
  const auto& [shape, statistics] =
      std::tie(model_->preprocessing.shape, model_->preprocessing.statistics);
  Tensor pixels = views.to(computed(views.dtype()));
  pixels = pixels * by_channel(settings_.deviation, pixels) + by_channel(settings_.mean, pixels);
  if (pixels.shape()[1] == 3 && shape[1] == 1)
    pixels = sum(pixels * by_channel({0.299, 0.587, 0.114}, pixels), 1, {.keepdims = true});
  if (pixels.shape()[2] != shape[2] || pixels.shape()[3] != shape[3])
    pixels =
        resize(pixels, {shape[2], shape[3]}, {.mode = Interpolation::bicubic, .antialias = true});
  pixels = expand(pixels.to(DType::f32), {pixels.shape()[0], shape[1], shape[2], shape[3]});
  return embed(model_->encoder, pixels, statistics);
}

Tensor FrozenTeacher::targets(const Step& step, const Tensor& images) {
  const NoGrad no_grad;
  if (needs_cache()) cache();
  Tensor features;
  if (is_cached_) {
    const auto wanted = dist::gather(images, group_).to_vector<std::int64_t>();
    features = dist::scatter(file_ ? file_->read(wanted) : zeros({0, width_}), group_, 0,
                             settings_.shares);
  } else {
    features =
        step.through([this](const auto& in) { return features_of_views(in[0]); }, {step.views[0]});
  }
  return features.to(device_).to(computed(settings_.dtype));
}

}  // namespace weft::detail
