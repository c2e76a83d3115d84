// The ResNets, ViTs and DINOv2 of transformers: their config files, and their weights' names. The
// default for a missing key is that library's.
#include <weft/autograd/ops.h>

#include "datasets/image/cropping.h"
#include "training/model/config_reader.h"

namespace weft::training {
namespace {

Options resnet_from(const ConfigReader& config) {
  config.require("hidden_act", "relu");
  config.require("downsample_in_first_stage", false);
  config.require("downsample_in_bottleneck", false);
  const auto block = config.get<std::string>("layer_type", "bottleneck");
  if (block != "basic" && block != "bottleneck")
    config.refuse("layer_type", "basic and bottleneck");
  nn::ResNetLayout layout{.blocks = config.counts("depths", {3, 4, 6, 3}),
                          .bottleneck = block == "bottleneck",
                          .width = config.count("embedding_size", 64),
                          .widths = config.counts("hidden_sizes", {256, 512, 1024, 2048})};
  if (layout.blocks.size() > 4 || layout.blocks.size() != layout.widths.size())
    config.refuse("depths", "up to four stages, each with one of hidden_sizes");
  const std::int64_t expansion = layout.bottleneck ? 4 : 1;
  for (std::int64_t& width : layout.widths) {
    if (width % expansion != 0) config.refuse("hidden_sizes", "multiples of 4");
    width /= expansion;
  }
  return options_of(layout);
}

Options vit_from(const ConfigReader& config, const std::string& type) {
  config.require("hidden_act", "gelu");
  const bool is_dinov2 = type != "vit";
  const bool has_registers = type == "dinov2_with_registers";
  const bool swiglu = is_dinov2 && config.get("use_swiglu_ffn", false);
  const auto width = static_cast<double>(config.count("hidden_size", 768));
  double hidden = is_dinov2 ? std::floor(width * config.get("mlp_ratio", 4.0))
                            : static_cast<double>(config.count("intermediate_size", 3072));
  if (swiglu) hidden = 8 * std::ceil(std::floor(hidden * 2 / 3) / 8);
  return layout_of(
      is_dinov2 ? "dinov2_base" : "vit",
      {{"vit_width", width},
       {"vit_depth", config.count("num_hidden_layers", 12)},
       {"vit_heads", config.count("num_attention_heads", 12)},
       {"vit_hidden", hidden},
       {"vit_qkv_bias", config.get("qkv_bias", true)},
       {"vit_swiglu", swiglu},
       {"vit_registers", has_registers ? config.count("num_register_tokens", 4, 0) : 0},
       {"vit_eps", config.get("layer_norm_eps", is_dinov2 ? 1e-6 : 1e-12)},
       {"vit_antialias", has_registers},
       {"vit_drop_remainder", 1}});
}

/// DINOv2's classifier also reads the mean of the patches, and a head for several labels or for
/// regression has no softmax, so those are left out.
std::vector<std::string> classes_from(const ConfigReader& config, const std::string& type) {
  const std::string single = "single_label_classification";
  if (type.starts_with("dinov2") || config.get("problem_type", single) != single) return {};
  const ConfigReader names = config.part("id2label");
  std::vector<std::string> classes(config.has("id2label") ? names.json().size()
                                                          : config.count("num_labels", 2, 0));
  for (std::size_t i = 0; i < classes.size(); ++i)
    classes[i] = names.get(std::to_string(i), fmt::format("LABEL_{}", i));
  return classes;
}

/// "ViT", "Bit" or "ConvNext", which differ in their defaults and in what their size means.
std::string processor_kind(const ConfigReader& processor, const std::string& type) {
  const char* key =
      processor.has("image_processor_type") ? "image_processor_type" : "feature_extractor_type";
  if (!processor.has(key)) return type == "vit" ? "ViT" : type == "resnet" ? "ConvNext" : "Bit";
  const auto name = processor.get<std::string>(key, "");
  for (std::string kind : {"ViT", "Bit", "ConvNext"}) {
    if (name.starts_with(kind + "ImageProcessor") || name == kind + "FeatureExtractor") return kind;
  }
  processor.refuse(key, "the image processors of ViT, Bit and ConvNext");
}

/// A processor's size: both sides, or only the shorter one.
struct Sides {
  Size2d size;
  bool is_shortest;
};

Sides sides_from(const ConfigReader& processor, const char* key, std::int64_t usual,
                 bool is_square) {
  if (!processor.has(key) || !processor.json()[key].is_object()) {
    const std::vector<std::int64_t> sides = processor.counts(key, usual);
    return {{sides.front(), sides.back()}, sides.size() == 1 && !is_square};
  }
  const ConfigReader size = processor.part(key);
  size.require("longest_edge", nullptr);
  if (size.has("shortest_edge")) return {size.count("shortest_edge", 1), true};
  if (!size.has("height") || !size.has("width"))
    processor.refuse(key, "a shortest_edge, or a height and a width");
  return {{size.count("height", 1), size.count("width", 1)}, false};
}

/// The fraction for which a crop of that side is cut from exactly `resized` pixels.
double fraction_of(std::int64_t crop, std::int64_t resized) {
  const auto side = static_cast<double>(crop);
  const double fraction = side / static_cast<double>(resized);
  return static_cast<std::int64_t>(side / fraction) < resized ? std::nextafter(fraction, 0)
                                                              : fraction;
}

/// Returns the size of the model's input.
Size2d read_crop(const ConfigReader& processor, const std::string& kind,
                 datasets::Resizing& resizing) {
  const auto [size, is_shortest] =
      sides_from(processor, "size", kind == "ConvNext" ? 384 : 224, kind == "ViT");
  if (kind == "ConvNext") {
    processor.require("do_center_crop", false);
    if (!is_shortest) processor.refuse("size", "a shortest_edge");
    resizing.squash = size.height >= 384;
    if (!resizing.squash) resizing.crop_fraction = processor.get("crop_pct", 0.875);
    return size;
  }
  resizing.squash = !is_shortest;
  if (!processor.get("do_center_crop", kind == "Bit")) {
    if (is_shortest) processor.refuse("do_center_crop", "only inputs of one size");
    return size;
  }
  const Size2d crop = sides_from(processor, "crop_size", 224, true).size;
  if (crop.height * size.width != crop.width * size.height)
    processor.refuse("crop_size", "a crop with the proportions of size");
  resizing.crop_fraction =
      std::min(fraction_of(crop.height, size.height), fraction_of(crop.width, size.width));
  return crop;
}

void read_processor(const ConfigReader& processor, const std::string& type, EncoderInfo& info) {
  const std::string kind = processor_kind(processor, type);
  processor.require("do_resize", true);
  processor.require("do_rescale", true);
  processor.require("do_pad", false);
  if (std::abs(255 * processor.get("rescale_factor", 1 / 255.0) - 1) > 1e-6)
    processor.refuse("rescale_factor", "only 1/255");

  const std::int64_t filter = processor.count("resample", kind == "ViT" ? 2 : 3, 0);
  if (filter != 2 && filter != 3) processor.refuse("resample", "2 (bilinear) and 3 (bicubic)");
  info.resizing = {.interpolation = filter == 3 ? Interpolation::bicubic : Interpolation::bilinear,
                   .round_down = true};
  const Size2d size = read_crop(processor, kind, info.resizing);
  if (const double fraction = info.resizing.crop_fraction;
      fraction < datasets::least_crop_fraction || fraction > 1)
    processor.refuse(kind == "ConvNext" ? "crop_pct" : "crop_size",
                     "crops that lie inside the resized image");
  info.images = {0, info.images[1], size.height, size.width};

  const datasets::PixelStatistics usual =
      kind == "Bit" ? datasets::PixelStatistics{{0.48145466, 0.4578275, 0.40821073},
                                                {0.26862954, 0.26130258, 0.27577711}}
                    : datasets::PixelStatistics{{0.5}, {0.5}};
  info.statistics = {processor.numbers("image_mean", usual.mean),
                     processor.numbers("image_std", usual.deviation)};
  if (!processor.get("do_normalize", true)) info.statistics = {};
}

using Replacements = std::vector<std::pair<std::string, std::string>>;

/// Parts of transformers' names, and timm's for them. They apply in this order.
Replacements replacements() {
  Replacements all{{"dinov2_with_registers.", ""},
                   {"dinov2.", ""},
                   {"vit.", ""},
                   {"resnet.", ""},
                   {"embeddings.patch_embeddings.projection", "patch_embed.proj"},
                   {"embeddings.position_embeddings", "pos_embed"},
                   {"embeddings.register_tokens", "reg_token"},
                   {"embeddings.", ""},
                   {"encoder.layer.", "blocks."},
                   {"layernorm_before", "norm1"},
                   {"layernorm_after", "norm2"},
                   {"layernorm", "norm"},
                   {"attention.attention", "attn"},
                   {"attention.output.dense", "attn.proj"},
                   {"intermediate.dense", "mlp.fc1"},
                   {"output.dense", "mlp.fc2"},
                   {"weights_in", "fc1"},
                   {"weights_out", "fc2"},
                   {"layer_scale", "ls"},
                   {"lambda1", "gamma"},
                   {"embedder.embedder.convolution", "conv1"},
                   {"embedder.embedder.normalization", "bn1"},
                   {"shortcut.convolution", "downsample.0"},
                   {"shortcut.normalization", "downsample.1"}};
  for (int i = 0; i < 4; ++i) {
    all.emplace_back(fmt::format("encoder.stages.{}.layers", i), fmt::format("layer{}", i + 1));
    all.emplace_back(fmt::format("layer.{}.convolution", i), fmt::format("conv{}", i + 1));
    all.emplace_back(fmt::format("layer.{}.normalization", i), fmt::format("bn{}", i + 1));
  }
  return all;
}

std::string replaced(std::string name, const Replacements& all) {
  for (const auto& [from, to] : all) {
    if (const std::size_t at = name.find(from); at != std::string::npos)
      name.replace(at, from.size(), to);
  }
  return name;
}

using TensorMap = std::map<std::string, Tensor>;

void join_queries_keys_and_values(TensorMap& weights) {
  for (const TensorMap separate = weights; const auto& [name, query] : separate) {
    const std::string key = replaced(name, {{".query.", ".key."}});
    const std::string value = replaced(name, {{".query.", ".value."}});
    const auto fits = [&, &query = query](const std::string& other) {
      return separate.contains(other) && separate.at(other).shape() == query.shape();
    };
    if (key == name || query.ndim() == 0 || !fits(key) || !fits(value)) continue;
    weights[replaced(name, {{".query.", ".qkv."}})] =
        cat({query, separate.at(key), separate.at(value)});
    for (const std::string& part : {name, key, value}) weights.erase(part);
  }
}

/// With registers, timm adds the class token's position embedding to the token once and for all.
void fold_class_position(TensorMap& weights) {
  if (weights.contains("reg_token") && weights["reg_token"].size() == 0) weights.erase("reg_token");
  if (!weights.contains("reg_token") || !weights.contains("pos_embed") ||
      !weights.contains("cls_token"))
    return;
  Tensor& positions = weights["pos_embed"];
  Tensor& token = weights["cls_token"];
  if (positions.ndim() != 3 || positions.size() == 0 ||
      token.shape() != Shape{1, 1, positions.shape()[2]})
    return;
  token = token.to(DType::f32) + slice(positions, 1, 0, 1).to(DType::f32);
  positions = slice(positions, 1, 1, positions.shape()[1]);
}

}  // namespace

EncoderInfo info_from_transformers(const ConfigReader& config) {
  const auto type = config.get<std::string>("model_type", "");
  if (type != "resnet" && type != "vit" && type != "dinov2" && type != "dinov2_with_registers")
    fail<InputError>(
        "{} has the unknown architecture '{}'; of transformers' models, weft loads resnet, vit, "
        "dinov2 and dinov2_with_registers",
        config.file().string(), io::excerpt(type));
  config.require("quantization_config", nullptr);
  EncoderInfo info;
  std::tie(info.model, info.layout) =
      named(type == "resnet" ? resnet_from(config) : vit_from(config, type));
  info.classes = classes_from(config, type);
  const std::vector<std::int64_t> sides = config.counts("image_size", 224);
  info.images = {0, config.count("num_channels", 3), sides.front(), sides.back()};
  info.statistics = {{}, {}};
  const std::filesystem::path processor = config.file().parent_path() / processor_file;
  if (io::is_file(processor)) read_processor(ConfigReader(processor), type, info);
  return info;
}

NamedTensors from_transformers(const NamedTensors& stored) {
  const Replacements all = replacements();
  TensorMap weights;
  for (const auto& [name, value] : stored) weights.emplace(replaced(name, all), value);
  join_queries_keys_and_values(weights);
  fold_class_position(weights);
  return weights;
}

}  // namespace weft::training
