// `weft run --elastic`, and `--join`.
#include <thread>

#include "dist/elastic/worker_supervisor.h"
#include "dist/launch/stop_signals.h"

namespace weft::dist {
namespace {

using namespace std::chrono_literals;

class ElasticLauncher final : public Host {
 public:
  explicit ElasticLauncher(const Launch& job)
      : job_(job), venue_(venue_of(job)), crew_(job, venue_) {
    if (job.elastic.join.empty()) coordinator_.emplace(venue_, rules_of(job), crew_.names(), *this);
  }

  void say(const std::string& line) override { dist::say(line); }

  int run() {
    crew_.start();
    try {
      while (signals_.received() == 0 && serve()) continue;
    } catch (const Error& error) {
      say(error.what());
      if (coordinator_) coordinator_->end(error.what());
      return crew_.has_status(2) ? 2 : 1;
    }
    if (signals_.received() != 0) return stop();
    if (coordinator_ && !coordinator_->finishers().empty()) {
      const auto has_failed = [&](int worker) {
        return crew_.statuses().contains(worker) && crew_.statuses().at(worker) > 0;
      };
      return std::ranges::any_of(coordinator_->finishers(), has_failed) ? 1 : 0;
    }
    return crew_.has_status(0) ? 0 : crew_.has_status(2) ? 2 : 1;
  }

 private:
  /// Returns whether there is more to do.
  bool serve() {
    if (!coordinator_) {
      std::this_thread::sleep_for(20ms);
      crew_.tend(*this, /*may_restart=*/!crew_.has_status(0));
      return crew_.alive() > 0;
    }
    const std::set<int>& finishers = coordinator_->finishers();
    crew_.tend(*this, /*may_restart=*/finishers.empty());
    const bool is_empty = coordinator_->members().empty();
    if (is_empty && crew_.alive() == 0 && (crew_.has_status(0) || !finishers.empty())) return false;
    for (int worker = 0; is_empty && !finishers.empty() && worker < std::ssize(crew_.names());
         ++worker) {
      if (!finishers.contains(worker)) crew_.end(worker);  // it is too late, or frozen
    }
    coordinator_->serve(crew_.alive());
    return true;
  }

  /// Rounds go on meanwhile, since a worker may need one to get to where it saves.
  int stop() {
    const int signal = signals_.received();
    say(fmt::format("stopped by signal {} ({}); ending the workers", signal, strsignal(signal)));
    crew_.signal(signal);
    for (const auto end = Clock::now() + std::chrono::seconds(job_.grace);
         crew_.alive() > 0 && Clock::now() < end; crew_.tend(*this, /*may_restart=*/false)) {
      try {
        coordinator_ ? coordinator_->serve(crew_.alive()) : std::this_thread::sleep_for(20ms);
      } catch (const Error& error) {
        if (coordinator_) coordinator_->end(error.what());
        coordinator_.reset();
      }
    }
    return 1;
  }

  const Launch& job_;
  StopSignals signals_;
  Venue venue_;
  WorkerSupervisor crew_;
  std::optional<Coordinator> coordinator_;
};

}  // namespace

int launch_elastic(const Launch& job) {
  if (job.nodes > 1)
    fail<InputError>(
        "elastic workers need no --nodes; other machines --join the first's --address");
  return ElasticLauncher(job).run();
}

}  // namespace weft::dist
