#include "dist/launch/launch.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <cstring>

#include "dist/launch/process.h"

namespace weft::dist {
namespace {

using namespace std::chrono_literals;

/// Ranks get this long to say why they fail too, and as long again to obey a signal.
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
    relay_.finish(grace);
    pthread_sigmask(SIG_SETMASK, &outer_mask_, nullptr);
  }

  int run(const Launch& job) {
    Environment environment = environment_for(job);
    environment[size_variable] = std::to_string(job.nodes * job.ranks);
    environment[job_variable] = job.nodes > 1 ? shared_name(job) : random_name();
    environment[address_variable] = job.nodes > 1 ? job.address : "";
    for (int local = 0; local < job.ranks; ++local) {
      const int rank = job.node_rank * job.ranks + local;
      environment[rank_variable] = std::to_string(rank);
      environment[local_rank_variable] = std::to_string(local);
      running_.try_emplace(rank, job.command, environment, outer_mask_,
                           streams_for(rank, job.labels, relay_));
    }

    relay_.start();

    int stop = 0;
    while (!running_.empty() && failures_.empty() && stop == 0) stop = wait_a_moment();
    if (stop == 0 && failures_.empty()) return finish();
    if (stop == 0) wait_out_grace();
    if (stop != 0)
      std::signal(SIGPIPE, SIG_IGN);  // Ctrl-C has ended a `tee` too, and ranks have yet to save
    for (const auto& [number, rank] : running_) rank.signal(stop == 0 ? SIGTERM : stop);
    if (running_.empty()) relay_.finish(grace);  // so that the ranks' last words come first
    const int status = report(stop);
    wait_out_grace();
    if (stop != 0) wait_for_saves(std::chrono::seconds(job.grace) - grace);
    return status;
  }

 private:
  /// Waits for the last of the output, however slow its reader.
  int finish() {
    while (!relay_.finish(50ms)) {
      if (wait_a_moment() != 0) return 1;
    }
    if (relay_.error() == 0) return 0;
    say(fmt::format("cannot write the ranks' output: {}", std::strerror(relay_.error())));
    return 1;
  }

  /// Notes the ranks that have ended. Returns the signal that asks the launcher to stop, or 0.
  int wait_a_moment() {
    const timespec moment{0, 50'000'000};
    const int received = sigtimedwait(&awaited_, nullptr, &moment);
    std::erase_if(running_, [&](const auto& entry) {
      const std::optional<siginfo_t> outcome = entry.second.outcome();
      if (outcome && outcome->si_status != 0) failures_.emplace_back(entry.first, *outcome);
      return outcome.has_value();
    });
    return received > 0 && received != SIGCHLD ? received : 0;
  }

  void wait_out_grace() {
    for (const auto end = Clock::now() + grace; !running_.empty() && Clock::now() < end;)
      wait_a_moment();
  }

  /// Ctrl-C cuts it short.
  void wait_for_saves(Clock::duration limit) {
    for (const auto end = Clock::now() + limit; !running_.empty() && Clock::now() < end;) {
      if (wait_a_moment() == SIGINT) return;
    }
  }

  int report(int stop) {
    if (failures_.empty()) {
      say(fmt::format("stopped by signal {} ({}); ending the ranks", stop, strsignal(stop)));
      return 1;
    }
    // A rank that a signal killed is the likelier cause: the others fail because it is gone.
    std::stable_partition(failures_.begin(), failures_.end(),
                          [](const auto& failure) { return failure.second.si_code != CLD_EXITED; });
    std::vector<std::string> causes;
    causes.reserve(failures_.size());
    for (const auto& [rank, info] : failures_)
      causes.push_back(fmt::format("rank {} {}", rank, ending(info)));
    say(fmt::format("{}{}", fmt::join(causes, "; "), running_.empty() ? "" : "; ending the rest"));
    const siginfo_t& first = failures_.front().second;
    return first.si_code == CLD_EXITED && first.si_status == 2 ? 2 : 1;
  }

  sigset_t awaited_{};
  sigset_t outer_mask_{};
  LogForwarder relay_;
  std::map<int, RankProcess> running_;
  std::vector<std::pair<int, siginfo_t>> failures_;
};

}  // namespace

int launch(const Launch& job) {
  if (job.command.empty()) fail<InputError>("there is no program to run");
  if (job.ranks < 1 || job.ranks > most_ranks) {
    fail<InputError>("the number of ranks must be from 1 to {}, got {}", most_ranks, job.ranks);
  }
  if (job.nodes < 1 || job.nodes > most_ranks / job.ranks)
    fail<InputError>("--nodes {} of {} ranks each is more than {} ranks", job.nodes, job.ranks,
                     most_ranks);
  if (job.node_rank < 0 || job.node_rank >= job.nodes)
    fail<InputError>("--node-rank must be below --nodes, which is {}, got {}", job.nodes,
                     job.node_rank);
  if (job.nodes > 1 && job.address.empty())
    fail<InputError>("--nodes {} needs --address HOST:PORT, where node 0 is to listen", job.nodes);
  if (job.nodes == 1 && !job.address.empty())
    fail<InputError>("--address is for a job on several machines; give --nodes too, or --elastic");
  if (!job.address.empty()) Address::parse("--address", job.address);
  std::fflush(nullptr);
  return Launcher().run(job);
}

}  // namespace weft::dist
