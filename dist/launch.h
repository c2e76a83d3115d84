// Starting a program as several ranks on this machine: what `weft run` does.
#pragma once

#include <string>
#include <vector>

namespace weft::dist {

// How the launcher tells a rank who it is, and `init` finds out.
constexpr const char* rank_variable = "WEFT_RANK";
constexpr const char* size_variable = "WEFT_WORLD_SIZE";
constexpr const char* rendezvous_variable = "WEFT_RENDEZVOUS";

constexpr int most_ranks = 256;

struct Launch {
  std::vector<std::string> command;
  int ranks = 1;
  /// For each rank. 0 means `OMP_NUM_THREADS` if that is set, and else an equal share of the cores.
  int threads = 0;
};

/// Runs the ranks to their end. When one fails, it names that rank and ends the others. No rank,
/// and no process that one started, outlives the launcher, however that dies.
///
/// Returns 0 if all succeed, 2 if the first to fail exited with 2, and else 1.
int launch(const Launch& job);

}  // namespace weft::dist
