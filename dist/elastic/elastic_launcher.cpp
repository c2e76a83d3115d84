// `weft run --elastic`, and `--join`.
#include <thread>

#include "dist/elastic/worker_supervisor.h"
#include "dist/launch/stop_signals.h"

namespace weft::dist {
namespace {

using namespace std::chrono_literals;

class ElasticLauncher final : public CoordinatorCallbacks {
 public:
  explicit ElasticLauncher(const LaunchOptions& options)
      : options_(options), job_(elastic_job_of(options)), supervisor_(options, job_) {
    if (options.elastic.join.empty())
      coordinator_.emplace(job_, coordinator_options_of(options), supervisor_.names(), *this);
  }

  void log(const std::string& line) override { print_notice(line); }

  int run() {
    supervisor_.start();
    try {
      while (signals_.received() == 0 && serve()) continue;
    } catch (const Error& error) {
      print_notice(error.what());
      if (coordinator_) coordinator_->end(error.what());
      return supervisor_.has_status(2) ? 2 : 1;
    }
    if (signals_.received() != 0) return stop();
    if (coordinator_ && !coordinator_->finishers().empty()) {
      const auto has_failed = [&](int worker) {
        return supervisor_.statuses().contains(worker) && supervisor_.statuses().at(worker) > 0;
      };
      return std::ranges::any_of(coordinator_->finishers(), has_failed) ? 1 : 0;
    }
    return supervisor_.has_status(0) ? 0 : supervisor_.has_status(2) ? 2 : 1;
  }

 private:
  /// Returns whether there is more to do.
  bool serve() {
    if (!coordinator_) {
      std::this_thread::sleep_for(20ms);
      supervisor_.poll(*this, /*may_restart=*/!supervisor_.has_status(0));
      return supervisor_.alive() > 0;
    }
    const std::set<int>& finishers = coordinator_->finishers();
    supervisor_.poll(*this, /*may_restart=*/finishers.empty());
    const bool is_empty = coordinator_->members().empty();
    if (is_empty && supervisor_.alive() == 0 && (supervisor_.has_status(0) || !finishers.empty()))
      return false;
    for (int worker = 0; is_empty && !finishers.empty() && worker < std::ssize(supervisor_.names());
         ++worker) {
      if (!finishers.contains(worker)) supervisor_.end(worker);  // it is late or frozen
    }
    coordinator_->serve(supervisor_.alive());
    return true;
  }

  /// Rounds continue meanwhile, since a worker may need one before it can save.
  int stop() {
    const int signal = signals_.received();
    print_notice(
        fmt::format("stopped by signal {} ({}); ending the workers", signal, strsignal(signal)));
    supervisor_.signal(signal);
    for (const auto end = Clock::now() + std::chrono::seconds(options_.grace);
         supervisor_.alive() > 0 && Clock::now() < end;
         supervisor_.poll(*this, /*may_restart=*/false)) {
      try {
        coordinator_ ? coordinator_->serve(supervisor_.alive()) : std::this_thread::sleep_for(20ms);
      } catch (const Error& error) {
        if (coordinator_) coordinator_->end(error.what());
        coordinator_.reset();
      }
    }
    return 1;
  }

  const LaunchOptions& options_;
  StopSignals signals_;
  ElasticJob job_;
  WorkerSupervisor supervisor_;
  std::optional<Coordinator> coordinator_;
};

}  // namespace

int launch_elastic(const LaunchOptions& options) {
  if (options.nodes > 1)
    fail<InputError>(
        "elastic workers need no --nodes; other machines --join the first's --address");
  return ElasticLauncher(options).run();
}

}  // namespace weft::dist
