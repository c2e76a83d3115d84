// The command line of `weft`, parsed.
#pragma once

#include <weft/training/run.h>

#include "dist/launch/launch.h"
#include "inspect/explain.h"

namespace weft::tools {

struct Flags {
  std::string command;  ///< "train", "eval" and so on; empty once help has been printed
  training::RunOptions run;
  bool preview = false;
  training::EmbedOptions embed;
  training::EvaluationOptions evaluation;
  std::string folder;  ///< of `weft eval`
  std::string checked_method;
  std::string cudnn_properties;  ///< where `weft doctor` writes them
  inspect::Question question;
  dist::LaunchOptions launch;
  bool elastic = false;
  bool names_data = false;  ///< whether `weft train` was given --data

  std::string device = "auto";
  bool tf32 = false;
  int ranks = 1;
  int threads = 0;
};

/// `words` starts with the program's name. Wrong usage is an `InputError`.
Flags parse_flags(const std::vector<std::string>& words);

}  // namespace weft::tools
