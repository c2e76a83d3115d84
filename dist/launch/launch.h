// The launcher behind `weft run`, which starts a program as several ranks on this machine.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "dist/rendezvous/rank_env.h"

namespace weft::dist {

/// Which of the ranks' lines start with their number.
enum class Labels {
  none,
  /// All but rank 0's standard output where that goes to no terminal, since a program may read it.
  automatic,
  all,
};

/// For elastic workers, which may join and leave.
struct ElasticOptions {
  int worker_ranks = 1;
  int min_workers = 1;
  /// For each worker. The count is reset once it has run for ten minutes.
  int restarts = 3;
  /// The seconds of silence after which a worker counts as lost.
  double worker_timeout = 10;
  /// HOST:PORT of the coordinator, if that is on another machine.
  std::string join = {};
};

struct LaunchOptions {
  std::vector<std::string> command;
  int ranks = 1;  ///< on this machine
  /// For each rank. 0 means `OMP_NUM_THREADS` if that is set, and else an equal share of the cores.
  int threads = 0;
  Labels labels = Labels::none;

  // For a job on several machines, each of which starts as many ranks.
  int nodes = 1;
  int node_rank = 0;
  std::string address = {};  ///< HOST:PORT on node 0
  /// By default `WEFT_JOB`, or else the program's name and arguments.
  std::string job = {};

  /// The seconds that ranks get to save their work when the launcher is told to stop.
  int grace = 30;
  ElasticOptions elastic = {};  ///< for `launch_elastic`
};

/// Runs the ranks to their end. When one fails, it names that rank and ends the others. No rank,
/// and no process that one started, outlives the launcher, however that dies.
///
/// Returns 0 if all succeed, 2 if the first to fail exited with 2, and else 1.
WEFT_API int launch(const LaunchOptions& options);

/// Why `launch_until` returned. If both are empty, the ranks were done, or all exited with 0.
struct Ending {
  int signal = 0;       ///< which asked the launcher to stop
  std::string failure;  ///< such as "rank 1 exited with status 1"
};

/// Runs the ranks, with more `variables` in their environment, until they end or `is_done`. Then,
/// or on a signal, it kills them at once, so that they save nothing.
Ending launch_until(const LaunchOptions& options,
                    const std::map<std::string, std::string>& variables,
                    const std::function<bool()>& is_done);

/// Runs the ranks as elastic workers, and unless they join another machine's, their coordinator.
/// Returns 0 if some have finished the job, and none of those has failed after that.
WEFT_API int launch_elastic(const LaunchOptions& options);

}  // namespace weft::dist
