#include "tools/cli/commands.h"
#include "tools/cli/ranks.h"
#include "training/run/run_folder.h"

namespace weft::tools {
namespace {

int evaluate(Flags flags, const Words& words) {
  flags.evaluation.device = device_from(flags);
  return on_ranks(
      flags, words, [&] { training::trained_run(flags.folder); },
      [&](const dist::Group& world) { training::evaluate(flags.folder, flags.evaluation, world); });
}

}  // namespace

Command eval_command(Flags& flags) {
  training::EvaluationOptions& options = flags.evaluation;
  const Rows own{{"RUN_DIR", &flags.folder, {"TEXT REQUIRED"}, "A folder that `weft train` wrote"},
                 as_in_train("--data", &options.data, "Other data than the run's own"),
                 as_in_train("--no-baselines", &options.baselines)};
  return {.name = "eval",
          .help = "Score a run's encoder with kNN and linear probes",
          .flags = joined({own, label_flags(options.labels), compute_flags(flags)}),
          .required = {"RUN_DIR"},
          .action = evaluate};
}

}  // namespace weft::tools
