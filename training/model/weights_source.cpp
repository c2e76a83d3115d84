#include "training/model/weights_source.h"

#include <weft/io/safetensors.h>

#include "autograd/engine/tape.h"
#include "io/files.h"
#include "io/json.h"
#include "io/text.h"
#include "optim/diloco/outer_model.h"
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
  info.images = input_shape_from(io::parse_json(stored["input_shape"]));
  return info;
}

}  // namespace

WeightsSource::WeightsSource(const fs::path& given) : path_(locate(given)) {}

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

}  // namespace weft::training
