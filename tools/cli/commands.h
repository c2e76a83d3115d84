// The commands of `weft`, with their flags and help. Most flags of `weft train` come from the table
// in training/run/settings_table.cpp.
#pragma once

#include <weft/training/pretrained.h>

#include "tools/cli/flags.h"
#include "training/run/settings_table.h"

namespace weft::tools {

struct Command {
  std::string name;
  std::string help;
  std::vector<training::Setting> flags;
  std::vector<std::string> required = {};
  std::string footer = {};
  /// A flag, such as "--elastic", without which the `mode_flags` have no effect.
  std::string mode = {};
  std::vector<training::Setting> mode_flags = {};
  Action action = nullptr;
};

using Rows = std::vector<training::Setting>;

/// A flag of `weft train` for another command, with another field and perhaps another help text.
training::Setting as_in_train(const std::string& flag, training::Setting::Field field,
                              const std::string& help = "");
training::Setting weights_flag(training::Setting::Field field);
training::Setting crop_fraction_flag(training::Setting::Field field);
/// --model, --size, --crop-fraction, --mean, --deviation and --value-range.
Rows pretrained_flags(training::PretrainedOptions& options);
/// --labels, --label-column, --split-column and --test-split.
Rows label_flags(datasets::LabelOptions& options);
/// --device, --tf32, --ranks and --threads.
Rows compute_flags(Flags& flags);
Rows joined(const std::vector<Rows>& parts);

// Each of these commands has a file of its own.
Command eval_command(Flags& flags);
Command embed_command(Flags& flags);
Command fit_command(Flags& flags);
Command predict_command(Flags& flags);
Command similar_command(Flags& flags);
Command export_command(Flags& flags);

/// Their rows point into `flags`.
std::vector<Command> commands(Flags& flags);

/// Sets the fields of the flags in `words`, which starts with the command, or prints the help that
/// they ask for. Wrong usage is an `InputError` whose message starts with `origin`.
void parse(Flags& flags, std::vector<std::string> words, const std::string& origin = "");

}  // namespace weft::tools
