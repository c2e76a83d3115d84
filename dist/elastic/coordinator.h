// The one place that decides who is in a round, and whether it counts. It lives in the launcher, so
// no worker is special. Pseudo-gradients do not pass through it.
//
//   a rank says            and hears
//   hello                  welcome and briefing, or refuse
//   enter                  admit, with a state to go on from
//   arrive, with a ballot  go, with a roster, once all members have arrived; or postpone
//   vote, on the reduction commit if all say yes; else go again, perhaps without some worker
//   give, a state          nothing: it goes to those who join
//   bye
//
// At any time it may hear an order, or the end. A worker is fenced off by closing its connections:
// nothing that it says from then on counts, and it has to enter anew.
#pragma once

#include <list>

#include "dist/elastic/coordinator_server.h"

namespace weft::dist {

/// What the program that has a coordinator does for it.
class Host {
 public:
  virtual ~Host() = default;

  virtual void say(const std::string& line) = 0;
  /// A member's message that is none of the above.
  virtual void heard(int /*worker*/, const Message& /*note*/) {}
  /// A member's state, when too few are left to go on.
  virtual void paused(const std::string& /*state*/) {}
  /// What to go on from when there is no member. With none, the first worker's own state serves.
  virtual std::vector<std::string> stored_states() { return {}; }
};

struct Rules {
  int min_workers = 1;
  int max_workers = most_ranks;
  /// How long a worker may be silent.
  Clock::duration patience;
  /// How long members wait for a live one that is slow, or for more to join.
  Clock::duration timeout;
  /// If not, a job that has finished cannot be taken up again.
  bool host_has_states = false;
};

class Coordinator {
 public:
  /// `local` names this machine's workers, which get the first numbers.
  Coordinator(Venue venue, Rules rules, const std::vector<std::string>& local, Host& host,
              std::string briefing = "");

  /// Waits a moment, and acts on what has happened. `alive` of the local workers are running.
  /// Throws if too few workers are left, and no more have come in time.
  void serve(int alive);

  std::vector<int> members() const;
  /// Whether the members are waiting for more, and the host has their state.
  bool is_paused() const { return has_paused_; }
  /// The members of the last round of all, or those that have said bye since the latest.
  const std::set<int>& finishers() const { return finishers_; }

  /// Every worker's `Member::order` from now on.
  void order(Json facts);
  /// Every worker gets a `JobEnded`.
  void end(const std::string& reason);

 private:
  /// One that is promised is counted on, and gets the donor's state as soon as that comes.
  enum class Stage { outside, promised, member, dismissed, gone };
  struct Worker {
    Party party;
    int number;
    Stage stage = Stage::outside;
    Roll roll = {};
    bool is_donor = false;
  };
  using Some = std::vector<Worker*>;

  void listen();
  void hear(Worker& worker, const Message& message);
  void drop_the_silent();
  void drop(Worker& worker, const std::string& reason);
  void dismiss(Worker& worker, const char* kind, const std::string& reason);
  Some counted();
  Some waiting();
  Some with_joiners();

  void start(int alive);
  void admit(Worker& worker, const std::string& state, bool is_copy);
  void wait_for_more(int have, int alive);

  bool have_all_arrived(const Some& members);
  void hold_round(const Some& members, int alive);
  void go(const Some& members);
  void decide(const char* kind, const Some& members, bool may_give);
  void find_fault(const Some& members);

  Rules rules_;
  bool is_open_to_others_;
  int local_count_;
  Host& host_;
  CoordinatorServer reception_;
  std::list<Worker> workers_;
  std::map<std::string, int> numbers_;
  std::map<int, int> strikes_;
  std::set<int> finishers_;
  std::optional<std::string> terms_;
  Json order_;
  bool has_started_ = false;
  bool has_progressed_ = false;  // by a round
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
