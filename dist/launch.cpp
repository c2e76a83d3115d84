#include "dist/launch.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft/tensor/threads.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <map>
#include <optional>
#include <random>

#include "dist/relay.h"
#include "tensor/fail.h"

namespace weft::dist {
namespace {

using namespace std::chrono_literals;
using Environment = std::map<std::string, std::string>;
using Streams = std::map<int, Descriptor>;  // what takes the place of a rank's own

/// Ranks get this long to say why they fail too, and as long again to obey a signal.
constexpr auto grace = 1s;

void check(bool succeeded, const char* action) {
  if (!succeeded) fail("cannot {}: {}", action, std::strerror(errno));
}

/// On a terminal a rank may have left a progress bar open, so this starts a line of its own.
void say(const std::string& message) {
  std::fprintf(stderr, "%sweft: %s\n", isatty(STDERR_FILENO) != 0 ? "\n" : "", message.c_str());
}

std::string name_of(const Launch& job) {
  if (job.nodes == 1) {
    std::random_device random;
    return fmt::format("{:08x}{:08x}", random(), random());
  }
  if (!job.job.empty()) return job.job;
  if (const char* given = std::getenv(job_variable); given != nullptr && *given != '\0')
    return given;
  return name_for(job.command);
}

Environment shared_environment(const Launch& job) {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (const char* equals = std::strchr(*entry, '='))
      environment.emplace(std::string(*entry, equals - *entry), equals + 1);
  }
  environment[size_variable] = std::to_string(job.nodes * job.ranks);
  environment[job_variable] = name_of(job);
  environment[address_variable] = job.nodes > 1 ? job.address : "";
  if (job.threads > 0) environment["OMP_NUM_THREADS"] = std::to_string(job.threads);
  environment.emplace("OMP_NUM_THREADS",
                      std::to_string(std::max(1, available_cores() / job.ranks)));
  if (std::atol(environment["OMP_NUM_THREADS"].c_str()) * job.ranks > available_cores()) {
    environment.emplace("OMP_WAIT_POLICY",
                        "passive");  // a spinning thread would take another's core
  }
  return environment;
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (std::size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

/// A rank: a process group of its own, tied to the launcher by a pipe that nothing is written to.
/// When the launcher's end closes, the kernel kills the group.
class Rank {
 public:
  Rank(std::vector<std::string> command, const Environment& environment, const sigset_t& mask,
       const Streams& streams) {
    std::vector<std::string> entries;
    for (const auto& [name, value] : environment)
      entries.push_back(fmt::format("{}={}", name, value));
    const std::vector<char*> arguments = null_terminated(command);
    const std::vector<char*> variables = null_terminated(entries);

    std::array<int, 2> lifeline{};
    std::array<int, 2> report{};  // carries errno if the program cannot be started
    check(pipe2(lifeline.data(), O_CLOEXEC) == 0 && pipe2(report.data(), O_CLOEXEC) == 0,
          "make a pipe");
    pid_ = fork();
    check(pid_ >= 0, "start a rank");
    if (pid_ == 0) {
      prepare_child(lifeline[0], mask);
      for (const auto& [stream, inlet] : streams) dup2(inlet.number(), stream);
      execvpe(arguments[0], arguments.data(), variables.data());
      const int error = errno;
      _exit(write(report[1], &error, sizeof error) > 0 ? 127 : 126);
    }
    lifeline_ = lifeline[1];
    close(lifeline[0]);
    close(report[1]);
    int error = 0;
    const bool failed = read(report[0], &error, sizeof error) > 0;
    close(report[0]);
    if (failed) {
      end();
      fail<InputError>("cannot run '{}': {}; give a program's path, or a name on PATH", command[0],
                       std::strerror(error));
    }
  }
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank() { end(); }

  void signal(int number) const { kill(-pid_, number); }

  /// How it ended, if it has. The process is not reaped, so its number cannot go to another.
  std::optional<siginfo_t> outcome() const {
    siginfo_t info{};
    waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT);
    return info.si_pid == 0 ? std::nullopt : std::optional(info);
  }

 private:
  /// Between fork and exec, so only system calls.
  static void prepare_child(int lifeline, const sigset_t& mask) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // in case the program closes the pipe
    fcntl(lifeline, F_SETOWN, -getpid());
    fcntl(lifeline, F_SETSIG, SIGKILL);
    fcntl(lifeline, F_SETFL, O_ASYNC);
    fcntl(lifeline, F_SETFD, 0);
    // Outside the foreground group, using the terminal could stop the process.
    if (isatty(STDIN_FILENO) != 0) dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    std::signal(SIGTTOU, SIG_IGN);
    sigprocmask(SIG_SETMASK, &mask, nullptr);
  }

  void end() const {
    signal(SIGKILL);
    close(lifeline_);
    waitpid(pid_, nullptr, 0);
  }

  pid_t pid_;
  int lifeline_ = -1;
};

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
    Environment environment = shared_environment(job);
    for (int local = 0; local < job.ranks; ++local) {
      const int rank = job.node_rank * job.ranks + local;
      environment[rank_variable] = std::to_string(rank);
      environment[local_rank_variable] = std::to_string(local);
      running_.try_emplace(rank, job.command, environment, outer_mask_,
                           streams_for(rank, job.labels));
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
  Streams streams_for(int rank, Labels labels) {
    Streams streams;
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
      if (labels == Labels::none) break;
      const bool is_plain = labels == Labels::automatic && rank == 0 && stream == STDOUT_FILENO &&
                            isatty(stream) == 0;
      streams[stream] = relay_.add(stream, is_plain ? "" : fmt::format("[{}] ", rank));
    }
    return streams;
  }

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
    for (const auto& [rank, info] : failures_) {
      causes.push_back(info.si_code == CLD_EXITED
                           ? fmt::format("rank {} exited with status {}", rank, info.si_status)
                           : fmt::format("rank {} was killed by signal {} ({})", rank,
                                         info.si_status, strsignal(info.si_status)));
    }
    say(fmt::format("{}{}", fmt::join(causes, "; "), running_.empty() ? "" : "; ending the rest"));
    const siginfo_t& first = failures_.front().second;
    return first.si_code == CLD_EXITED && first.si_status == 2 ? 2 : 1;
  }

  sigset_t awaited_{};
  sigset_t outer_mask_{};
  Relay relay_;
  std::map<int, Rank> running_;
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
    fail<InputError>("--address is for a job on several machines; give --nodes too");
  if (!job.address.empty()) Address::parse("--address", job.address);
  std::fflush(nullptr);
  return Launcher().run(job);
}

}  // namespace weft::dist
