// When a worker's rounds happen, and what it does about each verdict.
#pragma once

#include <future>

#include "dist/elastic/membership.h"
#include "optim/diloco/anchor.h"

namespace weft::optim {

class Rounds {
 public:
  Rounds(const NamedTensors& variables, Optimizer& inner, dist::Workers workers,
         const RoundOptions& options, const OuterOptimizer& outer);
  Rounds(const Rounds&) = delete;
  Rounds& operator=(const Rounds&) = delete;
  ~Rounds();

  Optimizer& inner() const { return inner_; }
  const Anchor& anchor() const { return anchor_; }
  std::int64_t steps_done() const { return step_; }
  std::int64_t steps_alone() const;

  void check_step(double samples) const;
  std::vector<Round> advance(double samples);
  void leave_out() { is_spoilt_ = true; }

  NamedTensors state_dict() const;
  void load_state_dict(const NamedTensors& state);

 private:
  struct Outcome {
    dist::CommitDecision verdict;
    NamedTensors means;  // scratch, unless the verdict commits
  };
  /// A round under way.
  struct Flight {
    dist::RoundRequest ballot;
    NamedTensors own;
    std::future<Outcome> outcome = {};
    double seconds_waited = 0;
    std::int64_t bytes_sent = 0;
  };

  std::optional<std::int64_t> fragment_due(std::int64_t step) const;
  /// The same, but nothing where a round takes all.
  std::optional<std::int64_t> fragment_sent(const dist::RoundRequest& ballot) const;
  std::int64_t landing_step() const;

  void settle();
  void take_off();
  void fly();
  void land();
  void commit(const Flight& flight, const Outcome& outcome);
  void heal();
  void enter();

  NamedTensors state_at_rest() const;
  void restore(const NamedTensors& state, bool is_copy);

  Optimizer& inner_;
  dist::Workers workers_;
  dist::Membership& assembly_;
  RoundOptions options_;
  Anchor anchor_;

  std::int64_t step_ = 0;
  std::int64_t rounds_ = 0;
  std::int64_t last_begun_ = 0;  // the step after which the latest round began
  std::vector<double> samples_;  // this rank's, since each fragment's last round
  bool is_spoilt_ = false;
  std::unique_ptr<Flight> flight_;
  std::vector<Round> ended_;
};

}  // namespace weft::optim
