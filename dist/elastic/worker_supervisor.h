#pragma once

#include <list>

#include "dist/elastic/coordinator.h"
#include "dist/launch/process.h"

namespace weft::dist {

/// Where the job's coordinator is, or is to be. Options that cannot be used are an `InputError`.
Venue venue_of(const Launch& job);
Rules rules_of(const Launch& job);

/// This machine's elastic workers, which are started again when they fail.
class WorkerSupervisor {
 public:
  WorkerSupervisor(const Launch& job, const Venue& venue);
  WorkerSupervisor(const WorkerSupervisor&) = delete;
  WorkerSupervisor& operator=(const WorkerSupervisor&) = delete;
  ~WorkerSupervisor();

  std::vector<std::string> names() const;
  void start();
  /// Notes the workers that have ended, and tells the host of those that failed.
  void tend(Host& host, bool may_restart);

  int alive() const;
  /// That of each worker which has ended for good: its exit status, or -1 for a signal.
  const std::map<int, int>& statuses() const { return statuses_; }
  bool has_status(int status) const;
  void signal(int number) const;
  /// Kills a worker, with no word and no restart.
  void end(int worker) { workers_[worker].ranks.clear(); }

 private:
  struct Worker {
    std::vector<Streams> streams;
    std::list<RankProcess> ranks = {};
    Clock::time_point started = {};
    int restarts = 0;
  };

  void start(int number);

  Launch job_;
  std::string name_ = random_name();
  Environment environment_;
  LogForwarder relay_;
  std::vector<Worker> workers_;
  std::map<int, int> statuses_;
};

}  // namespace weft::dist
