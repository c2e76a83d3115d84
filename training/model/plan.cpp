#include <weft/nn/batch_norm.h>
#include <weft/nn/layers.h>
#include <weft/nn/norms.h>
#include <weft/training/plan.h>

#include <cmath>
#include <numeric>

#include "tensor/fail.h"
#include "training/model/encoders.h"
#include "training/model/initialization.h"

namespace weft::training {
namespace {

constexpr double largest = 1e9;

/// Reads an option that is half the width of a range. It returns nothing if the option has its
/// default, so that an asymmetric range stays as it is.
std::optional<double> changed_half_width(Plan& plan, const char* name, double half_width,
                                         double most) {
  const double usual = std::round(std::clamp(half_width, 0.0, most) * 1e9) / 1e9;
  const double value = plan.number(name, usual);
  if (value > most) fail<InputError>("--set {}={} is invalid; give at most {}", name, value, most);
  return value == usual ? std::nullopt : std::optional(value);
}

datasets::Range around_one(Plan& plan, const char* name, datasets::Range usual) {
  const std::optional<double> half_width = changed_half_width(plan, name, usual.high - 1, 10);
  return half_width ? datasets::Range{std::max(1 - *half_width, 1e-6), 1 + *half_width} : usual;
}

datasets::Range crop_areas(Plan& plan, const std::string& name, datasets::Range usual) {
  const datasets::Range range{plan.fraction(name + "_min", usual.low),
                              plan.fraction(name + "_max", usual.high)};
  if (!(range.low > 0 && range.low <= range.high))
    fail<InputError>("--set {0}_min={1} must be above 0, and at most {0}_max, which is {2}", name,
                     range.low, range.high);
  return range;
}

/// A crop shows only part of an image, so it loses little at a lower resolution, and costs less.
Size2d view_size(Plan& plan, Size2d usual) {
  const std::optional<double> scale = plan.given("view_scale");
  if (!scale) return usual;
  if (plan.settings().model != "convnet" && !is_resnet(plan.settings().model))
    throw InputError("--set view_scale needs --model convnet, or a ResNet");
  if (*scale < 0.25 || *scale > 1)
    fail<InputError>("--set view_scale={} is invalid; give from 0.25 to 1", *scale);
  // Below 16 pixels, every one counts.
  const auto scaled = [&](std::int64_t side) {
    return std::max<std::int64_t>(std::llround(*scale * static_cast<double>(side)),
                                  std::min<std::int64_t>(side, 16));
  };
  return {scaled(plan.images()[2]), scaled(plan.images()[3])};
}

datasets::Augmentation with_options(Plan& plan, datasets::Augmentation view) {
  view.size = view_size(plan, view.size);
  view.crop_area = crop_areas(plan, "crop", view.crop_area);
  view.flip_probability = plan.fraction("flip", view.flip_probability);
  if (plan.settings().vertical_flips) view.vertical_flip_probability = 0.5;
  view.quarter_turns |= plan.settings().quarter_turns;
  if (const auto half_width = changed_half_width(plan, "gamma", std::log(view.gamma.high), 10))
    view.gamma = {std::exp(-*half_width), std::exp(*half_width)};
  view.brightness = around_one(plan, "brightness", view.brightness);
  view.erase_probability = plan.fraction("erase", view.erase_probability);

  datasets::Jitter& jitter = view.jitter;
  jitter.probability = plan.fraction("jitter", jitter.probability);
  jitter.brightness = around_one(plan, "jitter_brightness", jitter.brightness);
  jitter.contrast = around_one(plan, "jitter_contrast", jitter.contrast);
  jitter.saturation = around_one(plan, "jitter_saturation", jitter.saturation);
  if (const auto half_width = changed_half_width(plan, "jitter_hue", jitter.hue.high, 0.5))
    jitter.hue = {-*half_width, *half_width};
  view.grey_probability = plan.fraction("grey", view.grey_probability);
  view.blur.probability = plan.fraction("blur", view.blur.probability);
  if (const std::optional<double> size = plan.given("blur_size")) {
    if (std::fmod(*size, 2) != 1)
      fail<InputError>("--set blur_size={} is invalid; give an odd number", *size);
    // A smaller --size must not make a published config fail.
    view.blur.size = std::min<std::int64_t>(std::llround(*size),
                                            2 * std::min(plan.images()[2], plan.images()[3]) - 1);
  }
  plan.flag("bicubic");  // the trainer's loader applies it
  view.solarize_probability = plan.fraction("solarize", view.solarize_probability);
  return view;
}

datasets::Augmentation default_view(const Plan& plan) {
  if (plan.settings().views != "photo") return {};
  datasets::Augmentation photo = datasets::photo_augmentation();
  if (plan.images()[2] <= 64) photo.blur.probability = 0;  // it would erase too much detail
  return photo;
}

}  // namespace

Plan::Plan(Settings settings, const Shape& images, std::int64_t teacher_width)
    : settings_(std::move(settings)), images_(images), teacher_width_(teacher_width) {}

double Plan::option(const std::string& name, double usual, datasets::Range valid,
                    const std::string& kind, bool is_whole) {
  const auto found = settings_.options.find(name);
  const double value = found == settings_.options.end() ? usual : found->second;
  names_.insert(name);
  if (!(value >= valid.low && value <= valid.high) || (is_whole && value != std::floor(value)))
    fail<InputError>("--set {}={} is invalid; give {}", name, value, kind);
  if (const double before = read_.emplace(name, value).first->second; before != value) {
    fail(
        "Plan: the option '{}' is read with two defaults, {} and {}; give one of them another "
        "name, or build a second head with mlp()",
        name, before, value);
  }
  return value;
}

double Plan::number(const std::string& name, double usual) {
  return option(name, usual, {0, largest}, "a number from 0 up");
}

double Plan::positive(const std::string& name, double usual) {
  return option(name, usual, {std::numeric_limits<double>::min(), largest}, "a number above 0");
}

double Plan::fraction(const std::string& name, double usual) {
  return option(name, usual, {0, 1}, "a number from 0 to 1");
}

std::int64_t Plan::count(const std::string& name, std::int64_t usual, std::int64_t least) {
  const datasets::Range valid{std::max(0.0, static_cast<double>(least)), largest};
  return std::llround(option(name, static_cast<double>(usual), valid,
                             fmt::format("a whole number from {} up", least), /*is_whole=*/true));
}

bool Plan::flag(const std::string& name, bool usual) {
  names_.insert(name);
  if (!usual && !settings_.options.contains(name)) return false;
  return option(name, usual ? 1 : 0, {0, 1}, "0 or 1", /*is_whole=*/true) > 0;
}

std::optional<double> Plan::given(const std::string& name) {
  names_.insert(name);
  return settings_.options.contains(name) ? std::optional(number(name, 0)) : std::nullopt;
}

void Plan::set_default(const std::string& name, double value) {
  settings_.options.emplace(name, value);
}

std::vector<datasets::Views> Plan::views() { return views({default_view(*this)}); }

std::vector<datasets::Views> Plan::views(const datasets::Views& usual) {
  const datasets::Augmentation first = with_options(*this, usual.augmentation);
  if (usual.count < 2) return {{first, usual.count}};

  datasets::Augmentation second = first;
  second.blur.probability = fraction("second_blur", first.blur.probability);
  second.solarize_probability = fraction("second_solarize", first.solarize_probability);
  if (second.blur.probability != first.blur.probability ||
      second.solarize_probability != first.solarize_probability)
    return {{first, 1}, {second, usual.count - 1}};
  return {{first, usual.count}};
}

std::vector<datasets::Views> Plan::multi_crop(std::int64_t globals) {
  std::vector<datasets::Views> kinds = views({default_view(*this), globals});
  const std::int64_t locals = count("local_views", 0, 0);
  if (locals == 0) return kinds;
  datasets::Augmentation local = kinds.front().augmentation;
  local.crop_area = crop_areas(
      *this, "local_crop",
      settings_.views == "photo" ? datasets::Range{0.05, 0.4} : datasets::Range{0.3, 0.85});
  const std::int64_t side = count("local_size", 0, 0);
  if (side > 0) local.size = side;
  if (local.size.height > 0) local.blur.size = std::min(local.blur.size, 2 * local.size.height - 1);
  local.blur.probability = fraction("local_blur", local.blur.probability);
  if (side > 0 && settings_.model == "small")
    fail<InputError>(
        "--set local_size needs a --model that takes any size; use convnet, a ResNet or a ViT");
  kinds.push_back({local, locals});
  return kinds;
}

nn::Sequential Plan::mlp(std::int64_t inputs, HeadLayout layout) const {
  constexpr std::int64_t most_layers = 64;
  if (layout.layers > most_layers)
    fail<InputError>("--set layers={} is invalid; give at most {}", layout.layers, most_layers);
  nn::Sequential head;
  const auto add_linear = [&](std::int64_t outputs, bool bias) {
    nn::Linear& layer =
        head.add(nn::Linear(std::exchange(inputs, outputs), outputs, {.bias = bias}));
    if (layout.weight_std > 0) initialize_normal(layer, layout.weight_std);
  };
  for (std::int64_t layer = 1; layer < layout.layers; ++layer) {
    add_linear(layout.hidden, layout.bias);
    if (layout.norm) add_norm(head, layout.hidden);
    if (layout.gelu) {
      head.add(nn::GELU());
    } else {
      head.add(nn::ReLU());
    }
  }
  add_linear(layout.width, layout.output_bias);
  if (layout.output_norm) add_norm(head, layout.width, layout.output_affine);
  return nn::backward_barrier(std::move(head));
}

nn::Sequential Plan::projector(std::int64_t inputs, HeadLayout usual) {
  projector_ = {.hidden = count("hidden", usual.hidden),
                .width = count("width", usual.width),
                .layers = count("layers", usual.layers),
                .bias = flag("head_bias", usual.bias),
                .output_bias = flag("output_bias", usual.output_bias),
                .norm = flag("head_norm", usual.norm),
                .gelu = flag("head_gelu", usual.gelu),
                .output_norm = flag("output_norm", usual.output_norm),
                .weight_std = given("head_std").value_or(usual.weight_std)};
  if (projector_.output_norm) projector_.output_affine = flag("output_affine", usual.output_affine);
  nn::Sequential head = mlp(inputs, projector_);
  if (projector_.weight_std == 0) initialize_lecun(*this, head);
  if (projector_.output_norm && projector_.output_affine && flag("output_scale_only"))
    set_trainable(head[head.size() - 1].named_parameters().at("bias"), false);
  return head;
}

nn::Sequential Plan::predictor(std::int64_t hidden) {
  if (width() == 0) fail("Plan: a predictor follows a projector; call projector() first");
  if (hidden == 0) return {};
  HeadLayout layout = projector_;
  layout.hidden = hidden;
  layout.layers = 2;
  layout.output_bias = flag("predictor_bias", layout.output_bias);
  layout.output_norm = false;
  nn::Sequential head = mlp(width(), layout);
  if (layout.weight_std == 0) initialize_lecun(*this, head);
  return head;
}

void Plan::add_norm(nn::Sequential& layers, std::int64_t channels, bool affine) const {
  if (settings_.norm == "group") {  // a group of one or two values would have a zero gradient
    layers.add(nn::GroupNorm(
        std::gcd(channels, std::min<std::int64_t>(8, std::max<std::int64_t>(channels / 4, 1))),
        channels, {.affine = affine}));
  } else {
    layers.add(nn::BatchNorm(channels, {.affine = affine}));
  }
}

}  // namespace weft::training
