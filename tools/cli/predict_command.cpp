#include "tools/cli/commands.h"
#include "tools/cli/ranks.h"
#include "training/classify/checks.h"

namespace weft::tools {
namespace {

int predict(Flags flags, const Words& words) {
  training::PredictOptions& options = flags.predict;
  options.device = device_from(flags);
  return on_ranks(
      flags, words, [&] { training::check_predict(options); },
      [&](const dist::Group& world) { training::write_predictions(options, world); });
}

}  // namespace

Command predict_command(Flags& flags) {
  training::PredictOptions& options = flags.predict;
  const Rows own{{"--weights", &options.weights, {"DIR"}, "A folder that `weft fit` wrote"},
                 as_in_train("--data", &options.data, "The images, as for `weft train`"),
                 {"--out", &options.out, {"FILE.csv"}, "Each image's path, label and confidence"}};
  return {.name = "predict",
          .help = "Classify images with a fitted classifier",
          .flags = joined({own, pretrained_flags(options.pretrained), compute_flags(flags)}),
          .required = {"--weights", "--data", "--out"},
          .action = predict};
}

}  // namespace weft::tools
