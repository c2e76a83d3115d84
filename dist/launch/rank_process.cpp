#include "dist/launch/rank_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft/tensor/threads.h>

#include <random>

namespace weft::dist {
namespace {

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (std::size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

/// This runs between fork and exec, so it makes only system calls.
void prepare_child(int parent_pipe, const sigset_t& mask) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // in case the program closes the pipe
  fcntl(parent_pipe, F_SETOWN, -getpid());
  fcntl(parent_pipe, F_SETSIG, SIGKILL);
  fcntl(parent_pipe, F_SETFL, O_ASYNC);
  fcntl(parent_pipe, F_SETFD, 0);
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

  auto [child_end, parent_end] = make_pipe();
  auto [error_in, error_out] = make_pipe();  // carries errno if the program cannot be started
  pid_ = fork();
  if (pid_ < 0) fail("cannot start a rank: {}", std::strerror(errno));
  if (pid_ == 0) {
    prepare_child(child_end.number(), mask);
    for (const auto& [stream, write_end] : streams) dup2(write_end.number(), stream);
    execvpe(arguments[0], arguments.data(), variables.data());
    const int error = errno;
    _exit(write(error_out.number(), &error, sizeof error) > 0 ? 127 : 126);
  }
  parent_pipe_ = std::move(parent_end);
  error_out = Descriptor();
  if (int error = 0; read(error_in.number(), &error, sizeof error) > 0) {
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
  waitpid(pid_, nullptr, 0);
}

std::string describe_exit(const siginfo_t& outcome) {
  const int number = outcome.si_status;
  return outcome.si_code == CLD_EXITED
             ? fmt::format("exited with status {}", number)
             : fmt::format("was killed by signal {} ({})", number, strsignal(number));
}

int threads_per_rank(const LaunchOptions& options) {
  if (options.threads > 0) return options.threads;
  const auto given = static_cast<int>(std::atol(env_text("OMP_NUM_THREADS").c_str()));
  return given > 0 ? given : std::max(1, available_cores() / options.ranks);
}

Environment environment_for(const LaunchOptions& options) {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (const char* equals = std::strchr(*entry, '='))
      environment.emplace(std::string(*entry, equals - *entry), equals + 1);
  }
  environment.erase(coordinator_variable);  // it would be that of an enclosing job
  environment["OMP_NUM_THREADS"] = std::to_string(threads_per_rank(options));
  // A spinning thread would take another's core.
  if (threads_per_rank(options) > available_cores() / options.ranks)
    environment.emplace("OMP_WAIT_POLICY", "passive");
  return environment;
}

Streams streams_for(int rank, Labels labels, LogForwarder& log_forwarder) {
  Streams streams;
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    if (labels == Labels::none) break;
    const bool is_plain =
        labels == Labels::automatic && rank == 0 && stream == STDOUT_FILENO && isatty(stream) == 0;
    streams[stream] = log_forwarder.add(stream, is_plain ? "" : fmt::format("[{}] ", rank));
  }
  return streams;
}

std::string random_name() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

std::string job_name_of(const LaunchOptions& options) {
  if (!options.job.empty()) return options.job;
  const std::string given = env_text(job_variable);
  return given.empty() ? job_name_for(options.command) : given;
}

void print_notice(const std::string& message) {
  std::fprintf(stderr, "%sweft: %s\n", isatty(STDERR_FILENO) != 0 ? "\n" : "", message.c_str());
}

}  // namespace weft::dist
