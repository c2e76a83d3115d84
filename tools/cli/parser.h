// Parses a command line with CLI11, by the list in commands.cpp.
#pragma once

#include "tools/cli/flags.h"

namespace weft::tools {

/// Sets the fields of the flags in `words`, which starts with the command, or prints the help that
/// they ask for. Wrong usage is an `InputError` whose message starts with `origin`.
void parse(Flags& flags, std::vector<std::string> words, const std::string& origin = "");

}  // namespace weft::tools
