// The values of all flags, from the command line, a config file and the defaults.
#pragma once

#include <weft/training/classify.h>
#include <weft/training/export.h>
#include <weft/training/run.h>
#include <weft/training/similar.h>

#include <set>

#include "dist/launch/launch.h"
#include "inspect/explain/explain.h"

namespace weft::tools {

using Words = std::vector<std::string>;

struct Flags;
/// Runs a command, whose whole line is `words`, and returns its exit status.
using Action = int (*)(Flags flags, const Words& words);

struct Flags {
  Action action = nullptr;
  std::string command;          ///< "train", "eval" and so on; empty once help has been printed
  std::set<std::string> given;  ///< the flags on the command line or in the config file
  training::RunOptions run;
  std::string config;
  bool needs_data = false;  ///< as the config file says
  Words notes;              ///< on how the config file was read
  bool preview = false;
  training::FitOptions fit;
  training::PredictOptions predict;
  training::EmbedOptions embed;
  training::EvaluationOptions evaluation;
  Words runs;     ///< of `weft eval`
  Words weights;  ///< likewise
  training::SimilarOptions similar{.out = "similar.csv"};
  std::string checked_method;
  training::ExportOptions exported;
  std::string cudnn_properties;  ///< where `weft doctor` writes them
  inspect::ExplainOptions explain;
  dist::LaunchOptions launch;
  bool elastic = false;
  bool verify = false;
  int verify_steps = 3;
  std::string rank_labels = "auto";

  std::string device = "auto";
  bool tf32 = false;
  int ranks = 1;
  int threads = 0;
};

/// `words` starts with the program's name. Wrong usage is an `InputError`.
Flags parse_flags(const std::vector<std::string>& words);

}  // namespace weft::tools
