#include "training/model/weights.h"

#include <weft/autograd/image_ops.h>
#include <weft/autograd/ops.h>
#include <weft/io/hub.h>
#include <weft/io/safetensors.h>
#include <weft/tensor/version.h>

#include <cmath>
#include <set>

#include "autograd/distributed/lazy_tensor.h"
#include "autograd/engine/tape.h"
#include "autograd/name_mismatch.h"
#include "io/files.h"
#include "io/json.h"
#include "io/text.h"
#include "optim/diloco/outer_model.h"
#include "tensor/fail.h"
#include "training/model/config_reader.h"
#include "training/run/run_folder.h"

namespace weft::training {
namespace {

namespace fs = std::filesystem;

constexpr const char* checkpoint_index = "checkpoint.json";
constexpr const char* published_file = "model.safetensors";
constexpr const char* shard_index = "model.safetensors.index.json";

bool is_checkpoint(const fs::path& path) { return io::is_file(path / checkpoint_index); }

/// A run that was extended keeps its earlier encoder until it finishes again.
bool has_current_encoder(const fs::path& run) {
  if (!io::is_file(run / encoder_file)) return false;
  const std::optional<Summary> summary = holds_run(run) ? stored_summary(run) : std::nullopt;
  return !summary || (summary->status != "stopped" && summary->status != "running");
}

fs::path locate(const fs::path& given) {
  std::error_code error;
  if (!fs::is_directory(given, error)) {
    const bool is_part =
        given.filename() == "method.safetensors" || given.filename() == checkpoint_index;
    return is_part && is_checkpoint(given.parent_path()) ? fs::absolute(given).parent_path()
                                                         : given;
  }
  if (is_checkpoint(given)) return given;
  if (has_current_encoder(given)) return given / encoder_file;
  if (holds_run(given)) {
    if (const auto last = io::load_last_checkpoint(given / checkpoints_folder))
      return io::checkpoint_path(given / checkpoints_folder, last->step);
  }
  for (const char* name : {encoder_file, published_file, shard_index}) {
    if (io::is_file(given / name)) return given / name;
  }
  if (io::is_file(given / "pytorch_model.bin"))
    fail<InputError>(
        "{} has only pytorch_model.bin, a pickle that weft does not read; save the model again as "
        "safetensors",
        given.string());
  fail<InputError>(
      "{} has no {}, no checkpoint and no model.safetensors; give a run that has saved",
      given.string(), encoder_file);
}

Summary summary_in_checkpoint(const fs::path& folder) {
  const auto index = io::parse_json(io::read_bytes(folder / checkpoint_index, 64 << 20));
  return summary_from(index.at("notes").dump());
}

/// The prefix of the encoder that the checkpoint's run saves and scores.
std::string encoder_prefix(const fs::path& folder) try {
  if (!is_runs_checkpoint(folder)) return "encoder.";
  Options options = summary_in_checkpoint(folder).options.settings.options;
  return options["save_teacher"] > 0 ? "teacher.encoder." : "encoder.";
} catch (const std::exception& error) {
  fail<InputError>("cannot read the metadata of {}: {}", folder.string(), error.what());
}

EncoderInfo info_from_checkpoint(const fs::path& folder) {
  const Summary run = summary_in_checkpoint(folder);
  return info_of(run.options.settings, run.images, run.options.value_range, run.rounds_to_bytes);
}

Shape input_shape_from(const nlohmann::json& sizes) {
  const auto input = sizes.get<std::array<std::int64_t, 3>>();
  if (std::ranges::min(input) < 1 || std::ranges::max(input) > 1 << 15)
    fail("its input's shape is {}", sizes.dump());
  return {0, input[0], input[1], input[2]};
}

bool has_own_metadata(const fs::path& weights) {
  return weights.filename() != shard_index &&
         io::load_safetensors_metadata(weights).contains("weft_version");
}

/// The config.json that timm or transformers saved with the weights.
std::optional<ConfigReader> published_config(const fs::path& weights) {
  const fs::path file = weights.parent_path() / "config.json";
  if ((weights.filename() != published_file && weights.filename() != shard_index) ||
      has_own_metadata(weights) || !io::is_file(file))
    return std::nullopt;
  const ConfigReader config(file);
  return config.has("architecture") || config.has("model_type") ? std::optional(config)
                                                                : std::nullopt;
}

bool is_from_transformers(const fs::path& weights) {
  const std::optional<ConfigReader> config = published_config(weights);
  return config && !config->has("architecture");
}

NamedTensors open_shards(const fs::path& index) {
  const ConfigReader files = ConfigReader(index).part("weight_map");
  std::set<std::string> shards;
  for (const auto& item : files.json().items()) {
    const std::string& shard = *shards.insert(files.get<std::string>(item.key(), "")).first;
    if (shard.find('/') != std::string::npos)
      files.refuse(item.key(), "only shards beside their index");
  }
  if (shards.empty())
    fail<InputError>("{} is the index of a sharded model, but lists no shards", index.string());
  NamedTensors all;
  for (const std::string& shard : shards) {
    for (const auto& [name, value] : io::open_safetensors(index.parent_path() / shard)) {
      if (files.get<std::string>(name, "") == shard) all.add(name, value);
    }
  }
  return all;
}

EncoderInfo info_from_metadata(io::Metadata stored) {
  if (const std::string& found = stored["format_version"];
      !found.empty() && found != std::to_string(run_format_version))
    fail("it has format version {}, and this weft reads version {}", io::excerpt(found),
         run_format_version);
  EncoderInfo info{stored["model"]};
  if (stored.contains("options")) {
    const auto options = io::parse_json(stored["options"]).get<Options>();
    info.layout = layout_options(info.model, options);
    info.resizing = resizing_in(options);
  }
  if (stored.contains("norm")) info.norm = stored["norm"];
  io::parse_json(stored["mean"]).get_to(info.statistics.mean);
  io::parse_json(stored["deviation"]).get_to(info.statistics.deviation);
  info.rounds_to_bytes = !stored.contains("value_range");
  if (!info.rounds_to_bytes) io::parse_json(stored["value_range"]).get_to(info.value_range);
  if (stored.contains("classes")) io::parse_json(stored["classes"]).get_to(info.classes);
  info.images = input_shape_from(io::parse_json(stored["input_shape"]));
  return info;
}

/// What comes before `suffix` in the name, if that is empty or ends in a dot.
std::optional<std::string> prefix_before(const std::string& name, const std::string& suffix) {
  if (!name.ends_with(suffix)) return std::nullopt;
  std::string prefix = name.substr(0, name.size() - suffix.size());
  return prefix.empty() || prefix.ends_with('.') ? std::optional(prefix) : std::nullopt;
}

bool belongs_to_head(std::string_view name) {
  constexpr std::array starts{"fc.",        "head.",   "classifier.", "project", "predict",
                              "prototypes", "decoder", "mask_token",  "pooler."};
  return std::ranges::any_of(starts, [&](const char* start) { return name.starts_with(start); });
}

/// Resizes position embeddings that are for a square grid of patches, and leaves any others.
Tensor resized_positions(const Tensor& given, const nn::ViT& vit, bool antialias) {
  const Shape& shape = given.shape();
  const std::int64_t first = vit.cls_token.defined() && !vit.reg_token.defined() ? 1 : 0;
  if (shape.size() != 3 || shape[0] != 1 || shape[1] <= first || shape[2] < 1) return given;
  const std::int64_t side = std::llround(std::sqrt(shape[1] - first));
  if (side * side != shape[1] - first) return given;
  const Tensor all = given.dtype() == DType::bf16 ? given.to(DType::f32) : given;
  const Tensor grid = reshape(transpose(slice(all, 1, first, shape[1]), 1, 2), {1, -1, side, side});
  const nn::ViTOptions& options = vit.options();
  const Tensor resized =
      resize(grid, {options.size.height / options.patch, options.size.width / options.patch},
             {.mode = Interpolation::bicubic, .antialias = antialias});
  return cat({slice(all, 1, 0, first), transpose(flatten(resized, 2), 1, 2)}, 1);
}

Tensor adapted(const std::string& name, const Tensor& given, const Shape& wanted,
               const nn::Module& encoder, bool antialias) {
  const Shape& shape = given.shape();
  if (shape == wanted || !is_floating(given.dtype())) return given;
  if (shape.size() == 4 && shape[1] == 3 && wanted == Shape{shape[0], 1, shape[2], shape[3]})
    return sum(given, 1, {.keepdims = true});
  const auto* vit = dynamic_cast<const nn::ViT*>(&encoder);
  return name == "pos_embed" && vit != nullptr ? resized_positions(given, *vit, antialias) : given;
}

bool is_utf8(const std::string& text) try {
  return !nlohmann::json(text).dump().empty();
} catch (const nlohmann::json::type_error&) {
  return false;
}

std::string list_of(const char* what, std::vector<std::string> names) {
  constexpr std::size_t shown = 4;
  const std::size_t count = names.size();
  names.resize(std::min(count, shown));
  for (std::string& name : names) name = io::excerpt(name);
  return count == 0 ? ""
                    : fmt::format("; {} {} ({}{})", count, what, fmt::join(names, ", "),
                                  count > shown ? ", ..." : "");
}

}  // namespace

EncoderInfo info_of(const Settings& settings, const Shape& images,
                    const std::vector<double>& value_range, bool rounds_to_bytes) {
  return {.model = settings.model,
          .norm = settings.norm,
          .images = images,
          .statistics = {settings.mean, settings.deviation},
          .value_range = value_range,
          .rounds_to_bytes = rounds_to_bytes,
          .layout = layout_options(settings.model, settings.options),
          .resizing = resizing_in(settings.options)};
}

io::Metadata metadata_of(const EncoderInfo& info) {
  using Json = nlohmann::json;
  io::Metadata metadata{
      {"format_version", std::to_string(run_format_version)},
      {"weft_version", version()},
      {"model", info.model},
      {"norm", info.norm},
      {"input_shape", Json{info.images[1], info.images[2], info.images[3]}.dump()},
      {"mean", Json(info.statistics.mean).dump()},
      {"deviation", Json(info.statistics.deviation).dump()}};
  if (!info.rounds_to_bytes) metadata["value_range"] = Json(info.value_range).dump();
  Options options = options_of(info.resizing);
  options.insert(info.layout.begin(), info.layout.end());
  if (!options.empty()) metadata["options"] = Json(options).dump();
  Json classes;
  for (const std::string& name :
       info.classes)  // a folder's name need not be UTF-8, as JSON must be
    classes.push_back(is_utf8(name) ? name : io::printable(name));
  if (!classes.empty()) metadata["classes"] = classes.dump();
  return metadata;
}

void take_architecture(Settings& settings, const EncoderInfo& info) {
  if (settings.model != info.model)
    fail<InputError>(
        "the weights in {0} are those of --model {1}, and not of --model {2}; give --model {1}",
        settings.init, io::excerpt(info.model), settings.model);
  const bool lacks_statistics = info.statistics.mean.empty() || info.statistics.deviation.empty();
  if (lacks_statistics && (settings.mean.empty() || settings.deviation.empty()))
    fail<InputError>(
        "{} lacks the {} that gives its preprocessing; save the model's image processor there, or "
        "give --mean and --deviation",
        settings.init, processor_file);
  settings.options.insert(info.layout.begin(), info.layout.end());
  settings.options.merge(options_of(info.resizing));
}

WeightsSource::WeightsSource(const fs::path& given) : path_(locate(io::local_model_path(given))) {}

std::optional<EncoderInfo> WeightsSource::info() const {
  const bool is_own = is_checkpoint(path_) ? is_runs_checkpoint(path_) : has_own_metadata(path_);
  if (!is_own) {
    const std::optional<ConfigReader> config = published_config(path_);
    if (!config) return std::nullopt;
    const EncoderInfo info =
        config->has("architecture") ? info_from_timm(*config) : info_from_transformers(*config);
    if (*std::ranges::max_element(info.images) > 4096)
      fail<InputError>("{} takes images of {} by {} with {} channels; the limit of each is 4096",
                       path_.string(), info.images[2], info.images[3], info.images[1]);
    return info;
  }
  try {
    return is_checkpoint(path_) ? info_from_checkpoint(path_)
                                : info_from_metadata(io::load_safetensors_metadata(path_));
  } catch (const std::exception& error) {
    fail<InputError>("cannot read the metadata of {}: {}", path_.string(), error.what());
  }
}

NamedTensors WeightsSource::tensors() const {
  if (!is_checkpoint(path_))
    return is_from_transformers(path_) ? from_transformers(fetched(open())) : fetched(open());
  if (io::is_file(path_ / "worker-0.safetensors"))
    return optim::part_under(io::load_safetensors(path_ / "worker-0.safetensors"),
                             "variable." + encoder_prefix(path_));
  return optim::part_under(io::load_safetensors(path_ / "method.safetensors"),
                           encoder_prefix(path_));
}

NamedTensors WeightsSource::open() const {
  return path_.filename() == shard_index ? open_shards(path_) : io::open_safetensors(path_);
}

std::optional<NamedTensors> WeightsSource::head(std::int64_t features, std::int64_t classes) const {
  const NamedTensors stored = open();
  for (const auto& [name, weight] : stored) {
    for (const std::string layer : {"head.", "fc.", "classifier.", "classifier.1."}) {
      const std::optional<std::string> prefix = prefix_before(name, layer + "weight");
      const std::string bias = prefix.value_or("") + layer + "bias";
      if (prefix && weight.shape() == Shape{classes, features} && stored.contains(bias) &&
          stored.at(bias).shape() == Shape{classes})
        return fetched(NamedTensors{{"weight", weight}, {"bias", stored.at(bias)}});
    }
  }
  if (has_own_metadata(path_))
    fail<InputError>("{} names {}, but has no head for them; it is damaged", path_.string(),
                     io::counted(classes, "class"));
  return std::nullopt;
}

std::string WeightsSource::fingerprint() const {
  std::uint32_t sum = 0;
  for (const auto& [name, value] : tensors()) {
    const Array array = array_of(value).contiguous();
    sum = io::checksum({array.data<char>(), static_cast<std::size_t>(array.bytes())}, sum);
  }
  return fmt::format("CRC {:08x}", sum);
}

Weights::Weights(const WeightsSource& source) : path_(source.path()), tensors_(source.tensors()) {}

std::optional<std::int64_t> Weights::kernel_side(const std::string& name) const {
  // Later convolutions may end in the same name, but their whole names are longer.
  std::map<std::size_t, std::int64_t> sides;
  for (const auto& [stored, value] : tensors_) {
    if (prefix_before(stored, name) && value.ndim() == 4 && !belongs_to_head(stored))
      sides.emplace(stored.size(), value.shape()[2]);
  }
  return sides.empty() ? std::nullopt : std::optional(sides.begin()->second);
}

/// The prefix under which the most names match.
std::string Weights::prefix_for(const NamedTensors& expected) const {
  std::vector<std::string> best;
  std::int64_t most = 0;
  for (const auto& [stored, value] : tensors_) {
    const std::optional<std::string> prefix = prefix_before(stored, expected.begin()->first);
    if (!prefix) continue;
    const std::int64_t found = std::ranges::count_if(
        expected, [&](const auto& entry) { return tensors_.contains(*prefix + entry.first); });
    if (found > most) best.clear();
    if (found >= most) best.push_back(*prefix);
    most = std::max(most, found);
  }
  if (std::ranges::count(best, "encoder.") > 0) return "encoder.";  // a checkpoint's student
  if (best.size() > 1 && most == std::ssize(expected)) {
    fail<InputError>("{} holds several encoders, under '{}' and '{}'; keep one", path_.string(),
                     io::excerpt(best[0]), io::excerpt(best[1]));
  }
  return best.empty() ? "" : best.front();
}

void Weights::load_into(nn::Module& encoder, const std::string& model, bool antialias) const {
  const NamedTensors expected = encoder.state_dict();
  const std::string prefix = prefix_for(expected);
  NamedTensors given;
  for (const auto& [stored, value] : tensors_) {
    if (!stored.starts_with(prefix)) continue;
    const std::string name = stored.substr(prefix.size());
    if (!belongs_to_head(name))
      given.add(name, expected.contains(name)
                          ? adapted(name, value, expected.at(name).shape(), encoder, antialias)
                          : value);
  }
  for (const auto& [name, value] : expected) {
    if (name.ends_with("num_batches_tracked") && !given.contains(name)) given.add(name, value);
  }
  const Differences differences(expected, given);
  const std::string problems = list_of("missing", differences.missing) +
                               list_of("unexpected", differences.unexpected) +
                               list_of("of another shape", differences.misshapen);
  if (!problems.empty())
    fail<InputError>("the weights in {} are not those of --model {}{}{}", path_.string(), model,
                     model == "small" ? " at this --size" : "", problems);
  for (const auto& [name, value] : given) {
    if (!std::isfinite(sum(value).item<double>()))
      fail<InputError>("in {}, {}{} is not finite; give finite weights", path_.string(),
                       io::excerpt(prefix), name);
  }
  encoder.load_state_dict(given);
}

}  // namespace weft::training
