#include "tools/cli/commands.h"

namespace weft::tools {
namespace {

// NOLINTNEXTLINE(performance-unnecessary-value-param): it is an `Action`
int export_model(Flags flags, const Words& /*words*/) {
  training::export_model(flags.exported);
  return 0;
}

}  // namespace

Command export_command(Flags& flags) {
  training::ExportOptions& options = flags.exported;
  const Rows own{
      weights_flag(&options.weights),
      {"--out", &options.out, {"FILE.onnx"}, "The model, with its normalisation"},
      {"--features", &options.features, {}, "Give a classifier's features, and not its logits"}};
  return {.name = "export",
          .help = "Write an encoder or a classifier as an ONNX file",
          .flags = joined({own, pretrained_flags(options.pretrained)}),
          .required = {"--weights", "--out"},
          .action = export_model};
}

}  // namespace weft::tools
