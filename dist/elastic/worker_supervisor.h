#pragma once

#include <list>

#include "dist/elastic/coordinator.h"
#include "dist/launch/rank_process.h"

namespace weft::dist {

/// These throw an `InputError` if the options are invalid.
ElasticJob elastic_job_of(const LaunchOptions& options);
CoordinatorOptions coordinator_options_of(const LaunchOptions& options);

/// This machine's elastic workers, which are restarted when they fail.
class WorkerSupervisor {
 public:
  WorkerSupervisor(const LaunchOptions& options, const ElasticJob& job);
  WorkerSupervisor(const WorkerSupervisor&) = delete;
  WorkerSupervisor& operator=(const WorkerSupervisor&) = delete;
  ~WorkerSupervisor();

  std::vector<std::string> names() const;
  void start();
  /// Reaps the workers that have ended, and logs and restarts those that failed.
  void poll(CoordinatorCallbacks& callbacks, bool may_restart);

  int alive() const;
  /// For each worker that will not be restarted, its exit status, or -1 if a signal killed it.
  const std::map<int, int>& statuses() const { return statuses_; }
  bool has_status(int status) const;
  void signal(int number) const;
  /// Kills a worker, without a message or a restart.
  void end(int worker) { workers_[worker].ranks.clear(); }

 private:
  struct Worker {
    std::vector<Streams> streams;
    std::list<RankProcess> ranks = {};
    Clock::time_point started = {};
    int restarts = 0;
  };

  void start(int number);

  LaunchOptions options_;
  std::string name_ = random_name();
  Environment environment_;
  LogForwarder log_forwarder_;
  std::vector<Worker> workers_;
  std::map<int, int> statuses_;
};

}  // namespace weft::dist
