#include "training/run/summary.h"

#include <weft/tensor/version.h>

#include "io/json.h"
#include "io/text.h"
#include "training/run/run_folder.h"
#include "training/run/settings_table.h"

namespace weft::training {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const auto& value) { return value; }
Json json_of(DType dtype) { return to_string(dtype); }
template <class T>
Json json_of(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

/// A key that is absent or null leaves the value as it is.
template <class T>
void read(const Json& json, const std::string& key, T& value) {
  if (!json.contains(key) || json.at(key).is_null()) return;
  if constexpr (requires { value.has_value(); }) {
    read(json, key, value.emplace());
  } else if constexpr (std::same_as<T, DType>) {
    value = dtype_named(json.at(key));
  } else {
    value = json.at(key).get<T>();
  }
}

Json settings_of(const Summary& summary) {
  RunOptions options = summary.options;
  Json json;
  for (const Setting& row : stored_settings(options))
    json[row.key] = std::visit([](const auto* field) { return json_of(*field); }, row.field);
  if (options.settings.steps) json["epochs"] = nullptr;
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
  if (summary.best)
    json["best"] = {{"file", best_file}, {"step", summary.best->step}, {"knn", summary.best->knn}};
  // A JSON string holds only UTF-8, and a path need not be that.
  for (const Json given = json["settings"]; const auto& [key, value] : given.items()) {
    const std::string text = value.is_string() ? value.get<std::string>() : "";
    if (io::printable(text) != text)
      json["path_bytes"][key] = std::vector<std::uint8_t>(text.begin(), text.end());
  }
  if (summary.rounds_to_bytes) json["settings"].erase("value_range");
  if (!summary.init_fingerprint.empty()) json["init_fingerprint"] = summary.init_fingerprint;
  if (!summary.teacher_fingerprint.empty())
    json["teacher_fingerprint"] = summary.teacher_fingerprint;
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
  const Json& images = all.at("images");
  images.at("mean").get_to(settings.mean);
  images.at("deviation").get_to(settings.deviation);
  summary.images = images.at("shape").get<std::vector<std::int64_t>>();
  if (summary.images.size() != 4 || *std::ranges::min_element(summary.images) < 1)
    fail("its images have shape {}", summary.images);
  read(images, "fingerprint", summary.fingerprint);

  Json given = all.at("settings");
  for (const Json paths = all.value("path_bytes", Json::object());
       const auto& [key, numbers] : paths.items()) {
    const auto bytes = numbers.get<std::vector<std::uint8_t>>();
    given[key] = std::string(bytes.begin(), bytes.end());
  }
  read(given, "parallel", settings.parallel);  // it decides which other settings are stored
  for (const Setting& row : stored_settings(summary.options))
    std::visit([&](auto* field) { read(given, row.key, *field); }, row.field);
  summary.rounds_to_bytes = !given.contains("value_range");
  read(given, "ranks", summary.ranks);
  read(given, "threads", summary.threads);

  read(all, "status", summary.status);
  read(all, "steps_done", summary.steps_done);
  read(all, "steps_skipped", summary.steps_skipped);
  read(all, "final_loss", summary.final_loss);
  read(all, "train_seconds", summary.train_seconds);
  read(all, "seconds", summary.seconds);
  read(all, "init_fingerprint", summary.init_fingerprint);
  read(all, "teacher_fingerprint", summary.teacher_fingerprint);
  read(all, "held_out", summary.held_out);
  read(all, "warnings", summary.warnings);
  read(all, "unreadable", summary.unreadable);
  if (all.contains("spread")) {
    summary.embeddings = {0, 0};
    read(all, "spread", summary.embeddings->spread);
    read(all, "effective_rank", summary.embeddings->effective_rank);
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
