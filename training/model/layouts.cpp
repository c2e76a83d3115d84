#include "training/model/layouts.h"

#include "datasets/image/cropping.h"
#include "tensor/fail.h"

namespace weft::training {
namespace {

constexpr std::size_t most_stages = 4;

Options vit(double width, double depth, double heads) {
  return {{"vit_width", width},   {"vit_depth", depth},      {"vit_heads", heads},
          {"vit_hidden", 0},      {"vit_qkv_bias", 1},       {"vit_swiglu", 0},
          {"vit_layer_scale", 0}, {"vit_registers", 0},      {"vit_eps", 1e-6},
          {"vit_antialias", 1},   {"vit_drop_remainder", 0}, {"vit_class_token", 1}};
}

Options dinov2(double width, double depth, double heads, Options changes = {}) {
  changes.insert({{"vit_layer_scale", 1e-5}, {"vit_antialias", 0}, {"vit_drop_remainder", 1}});
  changes.merge(vit(width, depth, heads));
  return changes;
}

Options resnet(std::vector<std::int64_t> blocks, bool bottleneck) {
  return options_of(nn::ResNetLayout{std::move(blocks), bottleneck});
}

double value_or(const Options& options, const std::string& name, double usual) {
  return options.contains(name) ? options.at(name) : usual;
}

/// A model that differs from a named one only in these is still called by that name.
bool is_detail(const std::string& name) {
  constexpr std::array details{"vit_qkv_bias",   "vit_registers",      "vit_eps",
                               "vit_antialias",  "vit_drop_remainder", "vit_class_token",
                               "resnet_padding", "resnet_stem_relu"};
  return std::ranges::count(details, name) > 0;
}

double read_option(Plan& plan, const std::string& name, double usual) {
  if (name == "vit_eps") return plan.positive(name, usual);
  if (name == "vit_layer_scale") return plan.number(name, usual);
  const bool is_width = name.find("width") != std::string::npos || name == "resnet_stem";
  const bool is_positive =
      is_width || name == "vit_depth" || name == "vit_heads" || name == "resnet_blocks1";
  const std::int64_t value = plan.count(name, std::llround(usual), is_positive ? 1 : 0);
  if (const std::int64_t most = is_width || name == "vit_hidden" ? 1 << 15 : 256; value > most)
    fail<InputError>("the model's {} is {}; the limit is {}", name, value, most);
  return static_cast<double>(value);
}

}  // namespace

const std::vector<std::pair<std::string, Options>>& layouts() {
  static const std::vector<std::pair<std::string, Options>> all{
      {"resnet18", resnet({2, 2, 2, 2}, false)},
      {"resnet34", resnet({3, 4, 6, 3}, false)},
      {"resnet50", resnet({3, 4, 6, 3}, true)},
      {"vit_mini", vit(128, 3, 4)},
      {"vit_tiny", vit(192, 12, 3)},
      {"vit_small", vit(384, 12, 6)},
      {"vit_base", vit(768, 12, 12)},
      {"vit_large", vit(1024, 24, 16)},
      {"vit_huge", vit(1280, 32, 16)},
      {"dinov2_small", dinov2(384, 12, 6)},
      {"dinov2_base", dinov2(768, 12, 12)},
      {"dinov2_large", dinov2(1024, 24, 16)},
      {"dinov2_giant", dinov2(1536, 40, 24, {{"vit_swiglu", 1}, {"vit_hidden", 4096}})},
      // Every other size goes by one of these names.
      {"resnet", resnet({3, 4, 6, 3}, true)},
      {"vit", vit(768, 12, 12)}};
  return all;
}

Options layout_of(const std::string& model, const Options& options) {
  const auto found = std::ranges::find(layouts(), model, &std::pair<std::string, Options>::first);
  Options layout = found == layouts().end() ? Options() : found->second;
  for (auto& [name, value] : layout) value = value_or(options, name, value);
  return layout;
}

Options read_layout(Plan& plan) {
  Options layout = layout_of(plan.settings().model);
  for (auto& [name, value] : layout) {
    if (plan.settings().options.contains(name)) value = read_option(plan, name, value);
  }
  return layout;
}

Options layout_options(const std::string& model, Options options) {
  const Options layout = layout_of(model);
  std::erase_if(options, [&](const auto& option) { return !layout.contains(option.first); });
  return options;
}

std::pair<std::string, Options> named(Options layout) {
  if (layout.contains("vit_width") && layout["vit_hidden"] == 4 * layout["vit_width"])
    layout["vit_hidden"] = 0;
  const auto changes_to = [&](const Options& usual) {
    Options changes;
    std::ranges::set_difference(layout, usual, std::inserter(changes, changes.end()));
    return changes;
  };
  for (const auto& [model, usual] : layouts()) {
    const Options changes = changes_to(usual);
    if (std::ranges::all_of(changes, is_detail, &Options::value_type::first))
      return {model, changes};
  }
  const std::string model = layout.contains("vit_width") ? "vit" : "resnet";
  return {model, changes_to(layout_of(model))};
}

nn::ViTLayout vit_layout(const Options& layout) {
  const auto whole = [&](const char* name) { return static_cast<std::int64_t>(layout.at(name)); };
  if (whole("vit_width") % whole("vit_heads") != 0)
    fail<InputError>("a ViT's heads must divide its width, but vit_heads is {} and vit_width is {}",
                     whole("vit_heads"), whole("vit_width"));
  return {.width = whole("vit_width"),
          .depth = whole("vit_depth"),
          .heads = whole("vit_heads"),
          .hidden = whole("vit_hidden"),
          .qkv_bias = whole("vit_qkv_bias") > 0,
          .swiglu = whole("vit_swiglu") > 0,
          .layer_scale = layout.at("vit_layer_scale"),
          .registers = whole("vit_registers"),
          .class_token = whole("vit_class_token") > 0};
}

nn::ResNetLayout resnet_layout(const Options& layout) {
  nn::ResNetLayout found{
      {}, layout.at("resnet_bottleneck") > 0, std::llround(layout.at("resnet_stem"))};
  found.extra_padding = std::llround(layout.at("resnet_padding"));
  found.stem_relu = layout.at("resnet_stem_relu") > 0;
  for (std::size_t stage = 1; stage <= most_stages; ++stage) {
    const std::int64_t blocks = std::llround(layout.at(fmt::format("resnet_blocks{}", stage)));
    if (blocks == 0) continue;
    found.blocks.push_back(blocks);
    found.widths.push_back(std::llround(layout.at(fmt::format("resnet_width{}", stage))));
  }
  return found;
}

Options options_of(const nn::ResNetLayout& layout) {
  Options options{{"resnet_bottleneck", layout.bottleneck},
                  {"resnet_stem", layout.width},
                  {"resnet_padding", layout.extra_padding},
                  {"resnet_stem_relu", layout.stem_relu}};
  for (std::size_t i = 0; i < most_stages; ++i) {
    options.emplace(fmt::format("resnet_blocks{}", i + 1),
                    i < layout.blocks.size() ? layout.blocks[i] : 0);
    options.emplace(fmt::format("resnet_width{}", i + 1),
                    i < layout.widths.size() ? layout.widths[i] : layout.width << i);
  }
  return options;
}

Options options_of(const datasets::Resizing& resizing) {
  Options options;
  if (resizing.crop_fraction != 1) options["eval_crop"] = resizing.crop_fraction;
  if (resizing.interpolation == Interpolation::bicubic) options["eval_bicubic"] = 1;
  if (resizing.squash) options["eval_squash"] = 1;
  if (resizing.round_down) options["eval_round_down"] = 1;
  return options;
}

datasets::Resizing resizing_in(const Options& options) {
  const auto is_on = [&](const char* name) { return value_or(options, name, 0) > 0; };
  return {.crop_fraction = value_or(options, "eval_crop", 1),
          .interpolation = is_on("eval_bicubic") ? Interpolation::bicubic : Interpolation::bilinear,
          .squash = is_on("eval_squash"),
          .round_down = is_on("eval_round_down")};
}

void read_scoring_options(Plan& plan) {
  const Options& given = plan.settings().options;
  for (const char* name : {"eval_bicubic", "eval_squash", "eval_round_down"}) {
    if (given.contains(name)) plan.count(name, 0, /*least=*/0);
  }
  if (given.contains("knn_neighbours")) plan.count("knn_neighbours", 1);
  if (given.contains("knn_temperature")) plan.positive("knn_temperature", 1);
  if (given.contains("eval_crop") && plan.fraction("eval_crop", 1) < datasets::least_crop_fraction)
    fail<InputError>("--set eval_crop={} is invalid; give from {} to 1", given.at("eval_crop"),
                     datasets::least_crop_fraction);
}

}  // namespace weft::training
