// timm's config.json: reading a published model's, and writing one for a run.
#include <regex>

#include "datasets/image/cropping.h"
#include "training/model/config_reader.h"
#include "training/model/encoders.h"

namespace weft::training {
namespace {

/// Refuses all but these arguments, and those that change nothing in the trained model.
void check_arguments(const ConfigReader& arguments, std::vector<std::string> known) {
  known.insert(known.end(), {"in_chans", "num_classes", "global_pool", "zero_init_last",
                             "weight_init", "fix_init"});
  for (const auto& item : arguments.json().items()) {
    const std::string& key = item.key();
    const bool is_dropout = key.find("drop_") != std::string::npos;
    if (!is_dropout && std::ranges::count(known, key) == 0) arguments.require(key, nullptr);
  }
}

Options resnet_from(const std::string& depth, const ConfigReader& arguments) {
  static const std::map<std::string, std::vector<std::int64_t>> blocks{
      {"18", {2, 2, 2, 2}},   {"26", {2, 2, 2, 2}},   {"34", {3, 4, 6, 3}},   {"50", {3, 4, 6, 3}},
      {"101", {3, 4, 23, 3}}, {"152", {3, 8, 36, 3}}, {"200", {3, 24, 36, 3}}};
  check_arguments(arguments, {"layers", "channels"});
  const nn::ResNetLayout layout{.blocks = arguments.counts("layers", blocks.at(depth)),
                                .bottleneck = depth != "18" && depth != "34",
                                .widths = arguments.counts("channels", {64, 128, 256, 512})};
  if (layout.blocks.size() != 4) arguments.refuse("layers", "four stages");
  if (layout.widths.size() != 4) arguments.refuse("channels", "four stages");
  return options_of(layout);
}

Options vit_from(const std::string& size, bool is_dinov2, bool has_registers,
                 const ConfigReader& arguments) {
  static const std::map<std::string, nn::ViTLayout> sizes{
      {"tiny", {192, 12, 3}},    {"small", {384, 12, 6}},  {"base", {768, 12, 12}},
      {"large", {1024, 24, 16}}, {"huge", {1280, 32, 16}}, {"giant", {1536, 40, 24}}};
  check_arguments(arguments, {"img_size", "patch_size", "embed_dim", "depth", "num_heads",
                              "mlp_ratio", "qkv_bias", "init_values", "reg_tokens",
                              "no_embed_class", "dynamic_img_size", "strict_img_size"});
  const nn::ViTLayout& usual = sizes.at(size);
  const bool swiglu = size == "giant";
  const std::int64_t width = arguments.count("embed_dim", usual.width);
  const double ratio = arguments.get("mlp_ratio", swiglu ? 5.33334 : 4.0);
  const std::int64_t registers = arguments.count("reg_tokens", has_registers ? 4 : 0, 0);
  if (arguments.get("no_embed_class", has_registers) != (registers > 0))
    arguments.refuse("no_embed_class", "true with registers, and false without");
  const bool has_scale =
      arguments.json().contains("init_values") ? arguments.get("init_values", 0.0) != 0 : is_dinov2;
  return layout_of(
      is_dinov2 ? "dinov2_base" : "vit",
      {{"vit_width", width},
       {"vit_depth", arguments.count("depth", usual.depth)},
       {"vit_heads", arguments.count("num_heads", usual.heads)},
       {"vit_hidden", std::floor(static_cast<double>(width) * ratio / (swiglu ? 2 : 1))},
       {"vit_qkv_bias", arguments.get("qkv_bias", true)},
       {"vit_swiglu", swiglu},
       {"vit_layer_scale", has_scale ? 1e-5 : 0},
       {"vit_registers", registers},
       {"vit_antialias", 1},
       {"vit_drop_remainder", 1}});
}

Options layout_from(const ConfigReader& config, const ConfigReader& arguments) {
  static const std::regex resnet("resnet(18|26|34|50|101|152|200)");
  static const std::regex vit(R"((?:vit|deit)_(tiny|small|base|large|huge)_patch\d\d?_\d\d\d)");
  static const std::regex dinov2("vit_(small|base|large|giant)_patch14_(reg4_)?dinov2");
  const std::string name = io::excerpt(config.get<std::string>("architecture", ""));
  std::smatch parts;
  if (std::regex_match(name, parts, resnet)) return resnet_from(parts[1], arguments);
  if (std::regex_match(name, parts, vit)) return vit_from(parts[1], false, false, arguments);
  if (std::regex_match(name, parts, dinov2))
    return vit_from(parts[1], true, parts[2].matched, arguments);
  fail<InputError>(
      "{} has the unknown architecture '{}'; of timm's models, weft loads the plain ResNets, ViTs "
      "and DINOv2",
      config.file().string(), name);
}

datasets::Resizing resizing_from(const ConfigReader& input) {
  const auto filter = input.get<std::string>("interpolation", "bicubic");
  if (filter != "bicubic" && filter != "bilinear")
    input.refuse("interpolation", "bicubic and bilinear");
  const auto mode = input.get<std::string>("crop_mode", "center");
  if (mode != "center" && mode != "squash") input.refuse("crop_mode", "center and squash");
  const double fraction = input.get("crop_pct", 0.875);
  if (fraction < datasets::least_crop_fraction || fraction > 1)
    input.refuse("crop_pct", fmt::format("from {} to 1", datasets::least_crop_fraction));
  return {.crop_fraction = fraction,
          .interpolation = filter == "bicubic" ? Interpolation::bicubic : Interpolation::bilinear,
          .squash = mode == "squash"};
}

/// Most of timm's files name no classes, so those go by their indices.
std::vector<std::string> classes_from(const ConfigReader& config, const ConfigReader& input) {
  const ConfigReader::Json names = config.has("label_names")
                                       ? config.json()["label_names"]
                                       : input.get("labels", ConfigReader::Json());
  std::vector<std::string> classes(
      config.count("num_classes", input.count("num_classes", 1000, 0), 0));
  for (std::size_t i = 0; i < classes.size(); ++i) {
    classes[i] = std::to_string(i);
    const ConfigReader::Json::json_pointer place("/" + classes[i]);  // in a list or in an object
    if (names.contains(place) && names[place].is_string()) classes[i] = names[place];
  }
  return classes;
}

using Json = nlohmann::ordered_json;

/// An architecture, and the arguments that give it this layout.
std::pair<std::string, Json> resnet_to_timm(const nn::ResNetLayout& layout,
                                            const std::string& model) {
  return {model == "resnet34" && !layout.bottleneck ? model
          : layout.bottleneck                       ? "resnet50"
                                                    : "resnet18",
          {{"layers", layout.blocks}, {"channels", layout.widths}}};
}

std::pair<std::string, Json> vit_to_timm(const nn::ViTLayout& layout, std::int64_t patch) {
  // timm counts both halves of a SwiGLU, and rounds the product down.
  const auto hidden = static_cast<double>((layout.hidden > 0 ? layout.hidden : 4 * layout.width) *
                                          (layout.swiglu ? 2 : 1));
  const auto width = static_cast<double>(layout.width);
  const double ratio = hidden == 4 * width ? 4 : (hidden + 0.5) / width;
  const char* size = layout.width <= 384 ? "small" : layout.width <= 768 ? "base" : "large";
  return {layout.swiglu ? "vit_giant_patch14_dinov2"
                        : fmt::format("vit_{}_{}", size,
                                      layout.layer_scale > 0 ? "patch14_dinov2" : "patch16_224"),
          {{"patch_size", patch},
           {"embed_dim", layout.width},
           {"depth", layout.depth},
           {"num_heads", layout.heads},
           {"mlp_ratio", ratio},
           {"qkv_bias", layout.qkv_bias},
           {"init_values", layout.layer_scale},
           {"reg_tokens", layout.registers},
           {"no_embed_class", layout.registers > 0}}};
}

}  // namespace

EncoderInfo info_from_timm(const ConfigReader& config) {
  // In early files, the keys of `pretrained_cfg` are at the top.
  const ConfigReader input = config.has("pretrained_cfg") ? config.part("pretrained_cfg") : config;
  const ConfigReader arguments = config.part("model_args");
  EncoderInfo info;
  std::tie(info.model, info.layout) = named(layout_from(config, arguments));
  for (const ConfigReader* part : {&config, &arguments})
    part->require("global_pool", is_resnet(info.model) ? "avg" : "token");

  std::vector<std::int64_t> shape = input.counts("input_size", {3, 224, 224});
  if (shape.size() != 3) input.refuse("input_size", "[channels, height, width]");
  if (arguments.has("img_size") && input.get("fixed_input_size", false) &&
      !arguments.get("dynamic_img_size", false) && arguments.get("strict_img_size", true)) {
    const std::vector<std::int64_t> sides = arguments.counts("img_size", 224);
    shape = {shape[0], sides.front(), sides.back()};
  }
  info.images = {0, arguments.count("in_chans", shape[0]), shape[1], shape[2]};
  const datasets::PixelStatistics usual = datasets::imagenet_statistics();
  info.statistics = {input.numbers("mean", usual.mean), input.numbers("std", usual.deviation)};
  info.resizing = resizing_from(input);
  info.classes = classes_from(config, input);
  return info;
}

std::optional<std::string> timm_config(const EncoderInfo& info, const NamedTensors& weights) {
  const Options layout = layout_of(info.model, info.layout);
  const bool is_transformer = is_vit(info.model);
  for (const char* name : {"vit_class_token", "resnet_padding", "resnet_stem_relu"}) {
    if (layout.contains(name) && layout.at(name) != layout_of(info.model).at(name))
      return std::nullopt;
  }
  if (!is_transformer &&
      !(is_resnet(info.model) && info.norm == "batch" && resnet_layout(layout).blocks.size() == 4 &&
        weights.at("conv1.weight").shape() == Shape{64, info.images[1], 7, 7}))
    return std::nullopt;
  const auto [architecture, arguments] =
      is_transformer
          ? vit_to_timm(vit_layout(layout), weights.at("patch_embed.proj.weight").shape()[2])
          : resnet_to_timm(resnet_layout(layout), info.model);
  const auto by_channel = [&](std::vector<double> values) {
    values.resize(info.images[1], values.front());
    return values;
  };
  const datasets::Resizing& resizing = info.resizing;
  const Json input{
      {"input_size", {info.images[1], info.images[2], info.images[3]}},
      {"fixed_input_size", is_transformer},
      {"interpolation", resizing.interpolation == Interpolation::bicubic ? "bicubic" : "bilinear"},
      {"crop_pct", resizing.crop_fraction},
      {"crop_mode", resizing.squash ? "squash" : "center"},
      {"mean", by_channel(info.statistics.mean)},
      {"std", by_channel(info.statistics.deviation)},
      {"first_conv", is_transformer ? "patch_embed.proj" : "conv1"},
      {"classifier", is_transformer ? "head" : "fc"}};
  const Json config{{timm_config_key, 1},
                    {"architecture", architecture},
                    {"num_classes", 0},
                    {"model_args", arguments},
                    {"pretrained_cfg", input}};
  return config.dump(2) + "\n";
}

}  // namespace weft::training
