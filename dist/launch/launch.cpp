#include "dist/launch/launch.h"

#include <cstring>

#include "dist/launch/rank_process.h"

namespace weft::dist {
namespace {

using namespace std::chrono_literals;

/// Ranks get this long to report their own errors, and as long again to obey a signal.
constexpr auto grace = 1s;

class Launcher {
 public:
  Launcher() {
    std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, exit statuses are lost
    sigemptyset(&awaited_);
    for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) {
      struct sigaction action {};
      sigaction(number, nullptr, &action);
      if (action.sa_handler != SIG_IGN) sigaddset(&awaited_, number);  // as under nohup
    }
    pthread_sigmask(SIG_BLOCK, &awaited_, &outer_mask_);
  }
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  ~Launcher() {
    running_.clear();
    log_forwarder_.finish(grace);
    pthread_sigmask(SIG_SETMASK, &outer_mask_, nullptr);
  }

  int run(const LaunchOptions& options) {
    start(options, environment_for(options));
    int stop_signal = 0;
    while (!running_.empty() && failures_.empty() && stop_signal == 0) stop_signal = poll();
    if (stop_signal == 0 && failures_.empty()) return finish();
    if (stop_signal == 0) wait_for_ranks(grace);
    if (stop_signal != 0)
      std::signal(SIGPIPE, SIG_IGN);  // Ctrl-C has ended a `tee` too, and ranks have yet to save
    for (const auto& [number, rank] : running_)
      rank.signal(stop_signal == 0 ? SIGTERM : stop_signal);
    if (running_.empty()) log_forwarder_.finish(grace);  // so that the ranks' own errors come first
    const int status = report(stop_signal);
    wait_for_ranks(grace);
    if (stop_signal != 0) wait_for_ranks(std::chrono::seconds(options.grace) - grace, SIGINT);
    return status;
  }

  Ending run_until(const LaunchOptions& options, Environment variables,
                   const std::function<bool()>& is_done) {
    variables.merge(environment_for(options));
    start(options, std::move(variables));
    while (!running_.empty() && failures_.empty() && !is_done()) {
      if (const int stop_signal = poll(); stop_signal != 0) return {stop_signal, ""};
    }
    if (failures_.empty()) return {};
    wait_for_ranks(grace);
    return {0, causes()};
  }

 private:
  void start(const LaunchOptions& options, Environment environment) {
    environment[size_variable] = std::to_string(options.nodes * options.ranks);
    environment[job_variable] = options.nodes > 1 ? job_name_of(options) : random_name();
    environment[address_variable] = options.nodes > 1 ? options.address : "";
    for (int local = 0; local < options.ranks; ++local) {
      const int rank = options.node_rank * options.ranks + local;
      environment[rank_variable] = std::to_string(rank);
      environment[local_rank_variable] = std::to_string(local);
      running_.try_emplace(rank, options.command, environment, outer_mask_,
                           streams_for(rank, options.labels, log_forwarder_));
    }
    log_forwarder_.start();
  }

  /// Waits for the last of the output, however slow its reader.
  int finish() {
    while (!log_forwarder_.finish(50ms)) {
      if (poll() != 0) return 1;
    }
    if (log_forwarder_.error() == 0) return 0;
    print_notice(
        fmt::format("cannot write the ranks' output: {}", std::strerror(log_forwarder_.error())));
    return 1;
  }

  /// Reaps the ranks that have ended. Returns the signal that asks the launcher to stop, or 0.
  int poll() {
    const timespec interval{0, 50'000'000};
    const int received = sigtimedwait(&awaited_, nullptr, &interval);
    std::erase_if(running_, [&](const auto& entry) {
      const std::optional<siginfo_t> outcome = entry.second.outcome();
      if (outcome && outcome->si_status != 0) failures_.emplace_back(entry.first, *outcome);
      return outcome.has_value();
    });
    return received > 0 && received != SIGCHLD ? received : 0;
  }

  /// Waits until the ranks have ended, the time has passed, or the signal `cancel` has come.
  void wait_for_ranks(Clock::duration time, int cancel = -1) {
    for (const auto end = Clock::now() + time; !running_.empty() && Clock::now() < end;) {
      if (poll() == cancel) return;
    }
  }

  /// Puts the failures in the order of their likelihood as the cause, and describes them.
  std::string causes() {
    // A rank that a signal killed is the more likely cause: the others fail because it is gone.
    std::stable_partition(failures_.begin(), failures_.end(),
                          [](const auto& failure) { return failure.second.si_code != CLD_EXITED; });
    std::vector<std::string> all;
    all.reserve(failures_.size());
    for (const auto& [rank, info] : failures_)
      all.push_back(fmt::format("rank {} {}", rank, describe_exit(info)));
    return fmt::to_string(fmt::join(all, "; "));
  }

  int report(int stop_signal) {
    if (failures_.empty()) {
      print_notice(fmt::format("stopped by signal {} ({}); ending the ranks", stop_signal,
                               strsignal(stop_signal)));
      return 1;
    }
    print_notice(causes() + (running_.empty() ? "" : "; ending the rest"));
    const siginfo_t& first = failures_.front().second;
    return first.si_code == CLD_EXITED && first.si_status == 2 ? 2 : 1;
  }

  sigset_t awaited_{};
  sigset_t outer_mask_{};
  LogForwarder log_forwarder_;
  std::map<int, RankProcess> running_;
  std::vector<std::pair<int, siginfo_t>> failures_;
};

}  // namespace

int launch(const LaunchOptions& options) {
  if (options.command.empty()) fail<InputError>("there is no program to run");
  if (options.ranks < 1 || options.ranks > most_ranks) {
    fail<InputError>("the number of ranks must be from 1 to {}, got {}", most_ranks, options.ranks);
  }
  if (options.nodes < 1 || options.nodes > most_ranks / options.ranks)
    fail<InputError>("--nodes {} of {} ranks each is more than {} ranks", options.nodes,
                     options.ranks, most_ranks);
  if (options.node_rank < 0 || options.node_rank >= options.nodes)
    fail<InputError>("--node-rank must be below --nodes, which is {}, got {}", options.nodes,
                     options.node_rank);
  if (options.nodes > 1 && options.address.empty())
    fail<InputError>("--nodes {} needs --address HOST:PORT, where node 0 is to listen",
                     options.nodes);
  if (options.nodes == 1 && !options.address.empty())
    fail<InputError>("--address is for a job on several machines; give --nodes too, or --elastic");
  if (!options.address.empty()) Address::parse("--address", options.address);
  std::fflush(nullptr);
  return Launcher().run(options);
}

Ending launch_until(const LaunchOptions& options, const Environment& variables,
                    const std::function<bool()>& is_done) {
  std::fflush(nullptr);
  return Launcher().run_until(options, variables, is_done);
}

}  // namespace weft::dist
