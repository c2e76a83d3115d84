#include "tensor/fail.h"
#include "tools/cli/commands.h"
#include "tools/cli/ranks.h"
#include "training/classify/checks.h"

namespace weft::tools {
namespace {

Rows tuning_flags(training::FineTuneOptions& options) {
  return {as_in_train("--epochs", &options.epochs, "Epochs of fine-tuning (default {})"),
          as_in_train("--batch", &options.batch, "Its global batch size (default {})"),
          as_in_train("--lr", &options.lr,
                      "Its peak learning rate (default: 0.0001 for a ViT, or 0.0005)"),
          {"--layer-decay",
           &options.layer_decay,
           {"X"},
           "A block's fraction of the next one's learning rate (default {})"},
          as_in_train("--weight-decay", &options.weight_decay, "AdamW's weight decay (default {})"),
          {"--flip", &options.flip, {}, "Mirror the images at random while fine-tuning"},
          as_in_train("--seed", &options.seed, "Seeds its shuffling and crops (default {})")};
}

int fit(Flags flags, const Words& words) {
  training::FitOptions& options = flags.fit;
  for (const training::Setting& row : tuning_flags(options.tuning)) {
    if (!options.fine_tune && flags.given.contains(row.flag))
      fail<InputError>("{} has no effect without --fine-tune", row.flag);
  }
  options.device = device_from(flags);
  return on_ranks(
      flags, words, [&] { training::check_fit(options); },
      [&](const dist::Group& world) { training::fit_classifier(options, world); });
}

}  // namespace

Command fit_command(Flags& flags) {
  training::FitOptions& options = flags.fit;
  const Rows files{
      weights_flag(&options.weights),
      as_in_train("--data", &options.data, "The labelled images, as for `weft train`"),
      as_in_train("--out", &options.out, "The folder for the classifier and its scores"),
      as_in_train("--overwrite", &options.overwrite, "Replace a fine-tuned model in that folder")};
  const Rows method{
      {"--penalty", &options.penalty, {"X"}, "The L2 penalty (default: cross-validated)"},
      {"--fine-tune", &options.fine_tune, {}, "Then train the whole model, encoder included"}};
  return {.name = "fit",
          .help = "Fit a classifier to a few labels, on frozen features or by fine-tuning",
          .flags = joined({files, label_flags(options.labels), pretrained_flags(options.pretrained),
                           method, tuning_flags(options.tuning), compute_flags(flags)}),
          .required = {"--weights", "--data", "--out"},
          .action = fit};
}

}  // namespace weft::tools
