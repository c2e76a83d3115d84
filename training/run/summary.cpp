#include "training/run/summary.h"

#include <weft/tensor/version.h>

#include "io/json.h"
#include "io/text.h"

namespace weft::training {
namespace {

using Json = nlohmann::ordered_json;

/// Calls `visit(key, member)` for each setting that is stored as it is.
void for_each_setting(auto& options, const auto& visit) {
  auto& settings = options.settings;
  visit("method", settings.method);
  visit("data", options.data);
  visit("labels", options.labels.file);
  visit("label_column", options.labels.label_column);
  visit("split_column", options.labels.split_column);
  visit("test_split", options.labels.test_split);
  visit("model", settings.model);
  visit("init", settings.init);
  visit("epochs", settings.epochs);
  visit("steps", settings.steps);
  visit("batch", settings.batch);
  visit("size", settings.size);
  visit("views", settings.views);
  visit("mean", settings.mean);
  visit("deviation", settings.deviation);
  visit("value_range", options.value_range);
  visit("lr", settings.lr);
  visit("optimizer", settings.optimizer);
  visit("weight_decay", settings.weight_decay);
  visit("warmup", settings.warmup);
  visit("clip", settings.clip);
  visit("options", settings.options);
  visit("hold_out", options.hold_out);
  visit("seed", settings.seed);
  visit("norm", settings.norm);
  visit("batch_norm", settings.batch_norm);
  visit("micro_batch", settings.micro_batch);
  visit("parallel", settings.parallel);
  visit("evaluate", options.evaluate);
  visit("baselines", options.baselines);
  visit("report", options.report);
  visit("knn_every", options.knn_every);
  visit("checkpoint_every", options.checkpoint_every);
  visit("keep_checkpoints", options.keep_checkpoints);
  if (settings.parallel != "diloco") return;
  visit("sync_every", settings.sync_every);
  visit("fragments", settings.fragments);
  visit("sync_delay", settings.sync_delay);
  visit("blend", settings.blend);
  visit("sync_bf16", settings.sync_bf16);
  visit("anchor_on_host", settings.anchor_on_host);
  visit("outer_lr", settings.outer_lr);
  visit("outer_momentum", settings.outer_momentum);
  visit("worker_ranks", settings.worker_ranks);
  visit("worker_parallel", settings.worker_parallel);
}

void for_each_path(auto& options, const auto& visit) {
  visit("data", options.data);
  visit("labels", options.labels.file);
  visit("init", options.settings.init);
}

Json stored(const auto& value) { return value; }
template <class T>
Json stored(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

/// A key that an earlier release did not write leaves the value as it is.
template <class T>
void take(const Json& json, const char* key, T& value) {
  if (!json.contains(key) || json.at(key).is_null()) return;
  if constexpr (requires { value.has_value(); }) {
    value = json.at(key).get<typename T::value_type>();
  } else {
    value = json.at(key).get<T>();
  }
}

Json settings_of(const Summary& summary) {
  Json json;
  for_each_setting(summary.options,
                   [&](const char* key, const auto& value) { json[key] = stored(value); });
  if (summary.options.settings.steps) json["epochs"] = nullptr;
  json["dtype"] = to_string(summary.options.settings.dtype);
  json["ranks"] = summary.ranks;
  json["threads"] = summary.threads;
  return json;
}

std::string text_of(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string to_json(const Summary& summary) {
  const Settings& settings = summary.options.settings;
  Json json{{"format_version", run_format_version},
            {"weft_version", version()},
            {"status", summary.status},
            {"settings", settings_of(summary)},
            {"device", summary.device},
            {"images",
             {{"shape", std::vector(summary.images.begin(), summary.images.end())},
              {"mean", settings.mean},
              {"deviation", settings.deviation},
              {"fingerprint", summary.fingerprint}}},
            {"notes", summary.notes},
            {"steps_done", summary.steps_done},
            {"steps_skipped", summary.steps_skipped},
            {"train_seconds", summary.train_seconds},
            {"seconds", summary.seconds},
            {"collapsed", summary.collapsed},
            {"warnings", summary.warnings}};
  if (summary.embeddings) {
    json["spread"] = summary.embeddings->spread;
    json["effective_rank"] = summary.embeddings->effective_rank;
  }
  if (summary.final_loss) json["final_loss"] = *summary.final_loss;
  if (!summary.error.empty()) json["error"] = summary.error;
  for (const Score& score : summary.scores)
    json["scores"][score.key] = {
        {"knn", score.knn}, {"linear", score.linear}, {"few_label", score.few_label}};
  // JSON's strings hold only UTF-8.
  for_each_path(summary.options, [&](const char* key, const std::string& path) {
    if (io::printable(path) != path)
      json["path_bytes"][key] = std::vector<std::uint8_t>(path.begin(), path.end());
  });
  if (summary.rounds_to_bytes) json["settings"].erase("value_range");
  if (!summary.init_fingerprint.empty()) json["init_fingerprint"] = summary.init_fingerprint;
  if (!summary.held_out.empty()) json["held_out"] = summary.held_out;
  json["unreadable"] = nlohmann::json(summary.unreadable);
  return text_of(json, 2) + "\n";
}

Summary summary_from(std::string_view json) {
  const Json all = io::parse_json(json);
  if (const int found = all.at("format_version"); found != run_format_version)
    fail("it has format version {}, and this weft reads version {}", found, run_format_version);
  Summary summary{};
  Settings& settings = summary.options.settings;
  settings.views = "plain";
  const Json& images = all.at("images");
  images.at("mean").get_to(settings.mean);
  images.at("deviation").get_to(settings.deviation);
  summary.images = images.at("shape").get<std::vector<std::int64_t>>();
  if (summary.images.size() != 4 || *std::ranges::min_element(summary.images) < 1)
    fail("its images have shape {}", summary.images);
  take(images, "fingerprint", summary.fingerprint);

  const Json& given = all.at("settings");
  for_each_setting(summary.options, [&](const char* key, auto& value) { take(given, key, value); });
  for_each_path(summary.options, [&](const char* key, std::string& path) {
    std::vector<std::uint8_t> bytes;
    take(all.value("path_bytes", Json::object()), key, bytes);
    if (!bytes.empty()) path.assign(bytes.begin(), bytes.end());
  });
  summary.rounds_to_bytes = !given.contains("value_range");
  const std::string dtype = given.at("dtype");
  settings.dtype = dtype == "f64" ? DType::f64 : dtype == "bf16" ? DType::bf16 : DType::f32;
  if (to_string(settings.dtype) != dtype) fail("its dtype '{}' is unknown", dtype);
  take(given, "ranks", summary.ranks);
  take(given, "threads", summary.threads);

  take(all, "status", summary.status);
  take(all, "steps_done", summary.steps_done);
  take(all, "steps_skipped", summary.steps_skipped);
  take(all, "final_loss", summary.final_loss);
  take(all, "train_seconds", summary.train_seconds);
  take(all, "seconds", summary.seconds);
  take(all, "init_fingerprint", summary.init_fingerprint);
  take(all, "held_out", summary.held_out);
  take(all, "warnings", summary.warnings);
  take(all, "unreadable", summary.unreadable);
  if (all.contains("spread")) {
    summary.embeddings = {0, 0};
    take(all, "spread", summary.embeddings->spread);
    take(all, "effective_rank", summary.embeddings->effective_rank);
  }
  return summary;
}

std::vector<std::pair<std::string, std::string>> flags_of(const Summary& summary) {
  std::vector<std::pair<std::string, std::string>> flags;
  const Json settings = settings_of(summary);
  for (const auto& [key, value] : settings.items()) {
    std::string flag = key;
    std::ranges::replace(flag, '_', '-');
    if (key != "options")
      flags.emplace_back(flag, value.is_null()     ? ""
                               : value.is_string() ? value.get<std::string>()
                                                   : text_of(value));
  }
  for (const auto& [name, value] : summary.options.settings.options)
    flags.emplace_back("set " + name, fmt::format("{}", value));
  return flags;
}

}  // namespace weft::training
