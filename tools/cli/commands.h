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

}  // namespace weft::tools
