#include "training/model/weights.h"

#include <weft/autograd/image_ops.h>
#include <weft/autograd/ops.h>
#include <weft/io/hub.h>
#include <weft/io/safetensors.h>

#include <cmath>

#include "autograd/engine/tape.h"
#include "autograd/name_mismatch.h"
#include "io/files.h"
#include "io/json.h"
#include "io/text.h"
#include "optim/diloco/outer_model.h"
#include "tensor/fail.h"
#include "training/model/encoders.h"
#include "training/run/run_folder.h"

namespace weft::training {
namespace {

namespace fs = std::filesystem;

constexpr const char* checkpoint_index = "checkpoint.json";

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
  for (const char* name : {encoder_file, "model.safetensors", "model.safetensors.index.json"}) {
    if (io::is_file(given / name)) return given / name;
  }
  fail<InputError>(
      "{} has no {}, no checkpoint and no model.safetensors; give a run that has saved",
      given.string(), encoder_file);
}

EncoderInfo info_from_checkpoint(const fs::path& folder) {
  const auto index = io::parse_json(io::read_bytes(folder / checkpoint_index, 64 << 20));
  const Summary run = summary_from(index.at("notes").dump());
  const Settings& settings = run.options.settings;
  return {
      settings.model,          settings.norm,      run.images, {settings.mean, settings.deviation},
      run.options.value_range, run.rounds_to_bytes};
}

Shape input_shape_from(const nlohmann::json& sizes) {
  const auto input = sizes.get<std::array<std::int64_t, 3>>();
  if (std::ranges::min(input) < 1 || std::ranges::max(input) > 1 << 15)
    fail("its input's shape is {}", sizes.dump());
  return {0, input[0], input[1], input[2]};
}

/// Reads the config.json that timm saves beside a model.
std::optional<EncoderInfo> info_from_timm(const fs::path& weights) {
  const fs::path file = weights.parent_path() / "config.json";
  if (weights.filename() != "model.safetensors" || !io::has_signature(file, R"("pretrained_cfg")"))
    return std::nullopt;
  const auto config = io::parse_json(io::to_utf8(io::read_bytes(file, 64 << 20)));
  const auto& input = config.at("pretrained_cfg");
  const std::string architecture = config.at("architecture");
  const std::string model = architecture.substr(0, architecture.find("_patch"));
  return EncoderInfo{.model = std::ranges::count(model_names(), model) > 0 ? model : "",
                     .images = input_shape_from(input.at("input_size")),
                     .statistics = {input.at("mean"), input.at("std")}};
}

EncoderInfo info_from_metadata(io::Metadata stored) {
  EncoderInfo info{stored["model"]};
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
  constexpr std::array starts{"fc.",     "head.",      "classifier.", "project",
                              "predict", "prototypes", "decoder",     "mask_token"};
  return std::ranges::any_of(starts, [&](const char* start) { return name.starts_with(start); });
}

/// The side of the square grid of patches that position embeddings are for, or 0.
std::int64_t grid_side(const Shape& positions) {
  if (positions.size() != 3 || positions[0] != 1 || positions[1] < 2 || positions[2] < 1) return 0;
  const std::int64_t side = std::llround(std::sqrt(positions[1] - 1));
  return side * side == positions[1] - 1 ? side : 0;
}

Tensor adapted(const std::string& name, const Tensor& given, const Shape& wanted) {
  const Shape& shape = given.shape();
  if (shape == wanted || !is_floating(given.dtype())) return given;
  if (shape.size() == 4 && shape[1] == 3 && wanted == Shape{shape[0], 1, shape[2], shape[3]})
    return sum(given, 1, {.keepdims = true});
  const std::int64_t side = grid_side(shape);
  if (name != "pos_embed" || side == 0 || grid_side(wanted) == 0) return given;
  const Tensor grid = reshape(transpose(slice(given, 1, 1, shape[1]), 1, 2), {1, -1, side, side});
  const Tensor resized =
      resize(grid, grid_side(wanted), {.mode = Interpolation::bicubic, .antialias = true});
  return cat({slice(given, 1, 0, 1), transpose(flatten(resized, 2), 1, 2)}, 1);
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

WeightsSource::WeightsSource(const fs::path& given) : path_(locate(io::local_model_path(given))) {}

std::optional<EncoderInfo> WeightsSource::info() const {
  const io::Metadata stored =
      is_checkpoint(path_) ? io::Metadata() : io::load_safetensors_metadata(path_);
  try {
    if (is_runs_checkpoint(path_)) return info_from_checkpoint(path_);
    return stored.contains("weft_version") ? info_from_metadata(stored) : info_from_timm(path_);
  } catch (const std::exception& error) {
    fail<InputError>("cannot read the metadata of {}: {}", path_.string(), error.what());
  }
}

NamedTensors WeightsSource::tensors() const {
  if (!is_checkpoint(path_)) return io::load_safetensors(path_);
  if (io::is_file(path_ / "worker-0.safetensors"))
    return optim::part_under(io::load_safetensors(path_ / "worker-0.safetensors"),
                             "variable.encoder.");
  return optim::part_under(io::load_safetensors(path_ / "method.safetensors"), "encoder.");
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

void Weights::load_into(nn::Module& encoder, const std::string& model) const {
  const NamedTensors expected = encoder.state_dict();
  const std::string prefix = prefix_for(expected);
  NamedTensors given;
  for (const auto& [stored, value] : tensors_) {
    if (!stored.starts_with(prefix)) continue;
    const std::string name = stored.substr(prefix.size());
    if (!belongs_to_head(name))
      given.add(name,
                expected.contains(name) ? adapted(name, value, expected.at(name).shape()) : value);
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
