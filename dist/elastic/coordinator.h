// The coordinator decides which workers are in a round, and whether the round commits. It lives in
// the launcher, so no worker is special. Pseudo-gradients do not pass through it.
//
//   A rank sends   and receives
//   hello          welcome and config, or refuse
//   join           admit, with the state to continue from
//   arrive         go, with a peer list, once all members have arrived; or postpone
//   vote           commit if every rank has reduced; otherwise go again, perhaps without a worker
//   state          nothing: the state is forwarded to the workers that join
//   bye            nothing
//
// At any time a rank may also receive instruct or end. A worker is fenced off by closing its
// connections: nothing that it sends from then on counts, and it has to join again.
#pragma once

#include <list>

#include "dist/elastic/coordinator_server.h"

namespace weft::dist {

/// Implemented by the program that runs a coordinator.
class CoordinatorCallbacks {
 public:
  virtual ~CoordinatorCallbacks() = default;

  virtual void log(const std::string& line) = 0;
  /// A member has sent a message of a kind that is not listed above.
  virtual void on_report(int /*worker*/, const Message& /*report*/) {}
  /// Too few workers are left to continue, and this is the state of one of them.
  virtual void on_pause(const std::string& /*state*/) {}
  /// The states to continue from when there is no member. Without any, a worker's own is used.
  virtual std::vector<std::string> stored_states() { return {}; }
};

struct CoordinatorOptions {
  int min_workers = 1;
  int max_workers = most_ranks;
  /// How long a worker may send no heartbeat.
  Clock::duration worker_timeout;
  /// How long members wait for one that is alive but slow, or for more to join.
  Clock::duration timeout;
  /// Whether `stored_states` has any. If not, no worker can join once the job has finished.
  bool has_checkpoints = false;
};

class Coordinator {
 public:
  /// `local` names this machine's workers, which get the first numbers. Every worker receives the
  /// `job_config`.
  Coordinator(ElasticJob job, CoordinatorOptions options, const std::vector<std::string>& local,
              CoordinatorCallbacks& callbacks, std::string job_config = "");

  /// Waits briefly for messages, and acts on them. `alive` of the local workers are running.
  /// Throws if too few workers are left, and no more have joined in time.
  void serve(int alive);

  std::vector<int> members() const;
  /// Whether the members are waiting for more workers, and `on_pause` has been called.
  bool is_paused() const { return has_paused_; }
  /// The members of the job's last round, or those that have sent bye since the latest round.
  const std::set<int>& finishers() const { return finishers_; }

  /// Sets what every worker's `ElasticMembership::instructions` returns.
  void instruct(Json instructions);
  /// Every worker gets a `JobEnded`.
  void end(const std::string& reason);

 private:
  /// A joining worker counts already, and is admitted as soon as the donor has sent its state.
  enum class Stage { waiting, joining, member, dismissed, gone };
  struct Worker : WorkerConnections {
    int number;
    Stage stage = Stage::waiting;
    Position position = {};
    bool is_donor = false;
  };
  using WorkerList = std::vector<Worker*>;

  void receive();
  void handle(Worker& worker, const Message& message);
  void drop_lost_workers();
  void drop(Worker& worker, const std::string& reason);
  void dismiss(Worker& worker, const char* kind, const std::string& reason);
  WorkerList active();
  WorkerList candidates();
  WorkerList accept_candidates();

  void start(int alive);
  void admit(Worker& worker, const std::string& state, bool is_copy);
  void wait_for_more(int have, int alive);

  void run_round(const WorkerList& members, int alive);
  bool have_all_arrived(const WorkerList& members);
  void start_attempt(const WorkerList& members);
  void decide(const char* kind, const WorkerList& members, bool may_admit);
  void handle_failed_attempt(const WorkerList& members);

  CoordinatorOptions options_;
  bool accepts_remote_workers_;
  int local_count_;
  CoordinatorCallbacks& callbacks_;
  CoordinatorServer server_;
  std::list<Worker> workers_;
  std::map<std::string, int> numbers_;  // by name
  std::map<int, int> times_unreachable_;
  std::set<int> finishers_;
  std::optional<std::string> signature_;
  Json instructions_;
  bool has_started_ = false;
  bool has_committed_ = false;
  bool is_pausing_ = false;
  bool has_paused_ = false;

  std::int64_t generation_ = 1;
  std::int64_t attempt_ = 0;
  bool is_attempt_open_ = false;
  int failures_ = 0;  // of this round, among these members

  Clock::time_point now_ = Clock::now();
  Clock::time_point awake_since_ = now_;
  std::optional<Clock::time_point> first_arrival_;
  std::optional<Clock::time_point> too_few_since_;
};

}  // namespace weft::dist
