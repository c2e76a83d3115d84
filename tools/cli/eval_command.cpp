#include "tools/cli/commands.h"
#include "tools/cli/ranks.h"
#include "training/model/weights.h"
#include "training/run/run_folder.h"

namespace weft::tools {
namespace {

int evaluate(Flags flags, const Words& words) {
  training::EvaluationOptions& options = flags.evaluation;
  options.device = device_from(flags);
  Words all = flags.runs;
  all.insert(all.end(), flags.weights.begin(), flags.weights.end());
  if (all.empty()) throw InputError("there is nothing to score; give RUN_DIR or --weights");
  for (const std::string& folder : flags.runs) {
    if (!training::holds_run(folder)) training::trained_run(folder);  // which says what is wrong
  }
  const auto check = [&] {
    for (const std::string& weights : all) training::WeightsSource(weights).info();
  };
  return on_ranks(flags, words, check, [&](const dist::Group& world) {
    if (all.size() == 1 && flags.weights.empty()) {
      training::evaluate(all.front(), options, world);
    } else {
      training::evaluate_weights(all, options, world);
    }
  });
}

}  // namespace

Command eval_command(Flags& flags) {
  training::EvaluationOptions& options = flags.evaluation;
  const Rows own{
      {"RUN_DIR", &flags.runs, {"..."}, "Folders that `weft train` wrote"},
      weights_flag(&flags.weights),
      as_in_train("--data", &options.data, "Labelled images (default: the run's own)"),
      as_in_train("--hold-out", &options.hold_out, "Score on N of the training images of --data"),
      as_in_train("--no-baselines", &options.baselines),
      {"--json", &options.json, {}, "Print JSON, and all else to standard error"},
      {"--report", &options.report, {"FILE.html"}, "Write a page with the confusion matrices"}};
  return {.name = "eval",
          .help = "Score runs or any weights with kNN and linear probes",
          .flags = joined({own, label_flags(options.labels), pretrained_flags(options.pretrained),
                           compute_flags(flags)}),
          .footer = "Several runs and weights are scored side by side, on the same split.",
          .action = evaluate};
}

}  // namespace weft::tools
