// The commands of `weft`, with their flags and help. Most flags of `weft train` come from the table
// in training/run/settings_table.cpp.
#pragma once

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
};

/// Their rows point into `flags`.
std::vector<Command> commands(Flags& flags);

/// Sets the fields of the flags in `words`, which starts with the command, or prints the help that
/// they ask for. Wrong usage is an `InputError` whose message starts with `origin`.
void parse(Flags& flags, std::vector<std::string> words, const std::string& origin = "");

}  // namespace weft::tools
