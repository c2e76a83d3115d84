#include "training/classify/fit_folder.h"

#include <weft/tensor/version.h>

#include "io/files.h"
#include "io/json.h"
#include "io/text.h"
#include "training/classify/fine_tune.h"
#include "training/eval/confusion.h"
#include "training/model/weights.h"
#include "training/run/run_folder.h"

namespace weft::training {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* model_file = "model.safetensors";
constexpr const char* scores_file = "scores.json";

Json to_json(const FitOptions& options, Pretrained& model, const FitSummary& summary) {
  const FineTuneOptions& tuning = options.tuning;
  Json json{{"format_version", 1},
            {"weft_version", version()},
            {"command", "fit"},
            {"weights", io::printable(options.weights.string())},
            {"data", io::printable(options.data)},
            {"penalty", summary.penalty}};
  if (options.fine_tune) {
    json["fine_tuning"] = {{"epochs", tuning.epochs},
                           {"batch", tuning.batch},
                           {"lr", peak_lr(model, tuning)},
                           {"layer_decay", tuning.layer_decay},
                           {"weight_decay", tuning.weight_decay},
                           {"flip", tuning.flip},
                           {"seed", tuning.seed}};
  }
  json["classes"] = model.classes;
  json["labels"] = summary.labels;
  const auto& [scored_on, linear, fine_tuned] = summary.scores;
  json["scored_on"] = linear ? Json(scored_on) : Json();
  json["scores"] = Json::object();
  if (linear) json["scores"]["linear"] = confusion_json(*linear);
  if (fine_tuned) json["scores"]["fine_tuned"] = confusion_json(*fine_tuned);
  json["notes"] = summary.notes;
  json["unreadable"] = summary.unreadable;
  return json;
}

}  // namespace

void check_fit_folder(const FitOptions& options) {
  const fs::path& folder = options.out;
  if (folder.empty()) throw InputError("--out is empty; give a folder for the classifier");
  const std::string name = io::printable(folder.string());
  io::check_writable("--out", folder / model_file);
  // Loading the folder would find such a model in place of the classifier.
  if (holds_run(folder) || io::is_file(folder / encoder_file) ||
      io::is_file(folder / "checkpoint.json"))
    fail<InputError>("{} holds a run or a checkpoint; give another --out", name);

  if (io::is_file(folder / "model.safetensors.index.json"))
    fail<InputError>(
        "{} holds a sharded model, which the classifier would hide; give another --out", name);

  const bool is_earlier = io::has_signature(folder / scores_file, R"("command": "fit")");
  const std::vector<fs::path> inputs{WeightsSource(options.weights).path(), options.data,
                                     options.labels.file};
  const std::string kind = "an earlier output of `weft fit`";
  io::check_output({"--out", folder / scores_file, kind, is_earlier}, inputs);
  io::check_output({"--out", folder / model_file, kind,
                    is_earlier && io::has_signature(folder / model_file, R"("classes")")},
                   inputs);
  if (!options.overwrite && io::is_file(folder / model_file) &&
      io::has_signature(folder / scores_file, R"("fine_tuning": {)"))
    fail<InputError>("{} holds a fine-tuned model; give --overwrite, or another --out", name);
}

void save_fit(const FitOptions& options, Pretrained& model, const FitSummary& summary) {
  std::error_code ignored;  // creating the files reports it
  fs::create_directories(options.out, ignored);
  io::AtomicFile scores(options.out / scores_file);  // so that a full disk leaves the earlier pair
  scores.write(
      to_json(options, model, summary).dump(2, ' ', false, Json::error_handler_t::replace));
  scores.write("\n");
  save_pretrained(options.out / model_file, model);
  scores.commit();
}

}  // namespace weft::training
