#include "dist/launch/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft/tensor/threads.h>

#include <array>
#include <random>

namespace weft::dist {
namespace {

void check(bool succeeded, const char* action) {
  if (!succeeded) fail("cannot {}: {}", action, std::strerror(errno));
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (std::size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

/// Between fork and exec, so only system calls.
void prepare_child(int lifeline, const sigset_t& mask) {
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

}  // namespace

RankProcess::RankProcess(std::vector<std::string> command, const Environment& environment,
                         const sigset_t& mask, const Streams& streams) {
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

std::optional<siginfo_t> RankProcess::outcome() const {
  siginfo_t info{};
  waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT);
  return info.si_pid == 0 ? std::nullopt : std::optional(info);
}

void RankProcess::end() const {
  signal(SIGKILL);
  close(lifeline_);
  waitpid(pid_, nullptr, 0);
}

std::string ending(const siginfo_t& outcome) {
  const int number = outcome.si_status;
  return outcome.si_code == CLD_EXITED
             ? fmt::format("exited with status {}", number)
             : fmt::format("was killed by signal {} ({})", number, strsignal(number));
}

int threads_of_each(const Launch& job) {
  if (job.threads > 0) return job.threads;
  const auto given = static_cast<int>(std::atol(text_of("OMP_NUM_THREADS").c_str()));
  return given > 0 ? given : std::max(1, available_cores() / job.ranks);
}

Environment environment_for(const Launch& job) {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (const char* equals = std::strchr(*entry, '='))
      environment.emplace(std::string(*entry, equals - *entry), equals + 1);
  }
  environment.erase(coordinator_variable);  // that of an outer job
  environment["OMP_NUM_THREADS"] = std::to_string(threads_of_each(job));
  // A spinning thread would take another's core.
  if (threads_of_each(job) > available_cores() / job.ranks)
    environment.emplace("OMP_WAIT_POLICY", "passive");
  return environment;
}

Streams streams_for(int rank, Labels labels, LogForwarder& relay) {
  Streams streams;
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    if (labels == Labels::none) break;
    const bool is_plain =
        labels == Labels::automatic && rank == 0 && stream == STDOUT_FILENO && isatty(stream) == 0;
    streams[stream] = relay.add(stream, is_plain ? "" : fmt::format("[{}] ", rank));
  }
  return streams;
}

std::string random_name() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

std::string shared_name(const Launch& job) {
  if (!job.job.empty()) return job.job;
  const std::string given = text_of(job_variable);
  return given.empty() ? name_for(job.command) : given;
}

void say(const std::string& message) {
  std::fprintf(stderr, "%sweft: %s\n", isatty(STDERR_FILENO) != 0 ? "\n" : "", message.c_str());
}

}  // namespace weft::dist
