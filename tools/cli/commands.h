// The commands of `weft`, and their flags and help. flags.cpp reads a command line with them.
#pragma once

#include "tools/cli/flags.h"

namespace CLI {
class App;
}

namespace weft::tools {

/// With those that are still words.
struct RawFlags : Flags {
  std::string config;
  std::vector<std::string> assignments;
  std::string dtype;
  std::string labels = "auto";
};

// Headings in the help, over flags that have no effect without another.
constexpr const char* rounds_group = "With --parallel diloco";
constexpr const char* elastic_group = "With --elastic";

/// Parsing with `app` then writes to `flags`.
void add_commands(CLI::App& app, RawFlags& flags);

}  // namespace weft::tools
