// What the launchers share: a rank's process, its environment and its output.
#pragma once

#include <csignal>
#include <map>

#include "dist/launch/launch.h"
#include "dist/launch/log_forwarder.h"

namespace weft::dist {

using Environment = std::map<std::string, std::string>;
using Streams = std::map<int, Descriptor>;  // replacements for a rank's stdout and stderr

/// A rank in a POSIX process group of its own, tied to the launcher by a pipe that nothing is
/// written to. When the launcher's end closes, the kernel kills the group.
class RankProcess {
 public:
  RankProcess(std::vector<std::string> command, const Environment& environment,
              const sigset_t& mask, const Streams& streams);
  RankProcess(const RankProcess&) = delete;
  RankProcess& operator=(const RankProcess&) = delete;
  ~RankProcess() { end(); }

  void signal(int number) const { kill(-pid_, number); }
  /// How it ended, if it has. The process is not reaped, so its id cannot be reused.
  std::optional<siginfo_t> outcome() const;

 private:
  void end() const;

  pid_t pid_;
  Descriptor parent_pipe_;
};

/// "exited with status 1".
std::string describe_exit(const siginfo_t& outcome);

int threads_per_rank(const LaunchOptions& options);
/// The launcher's environment, with each rank's share of the cores.
Environment environment_for(const LaunchOptions& options);
Streams streams_for(int rank, Labels labels, LogForwarder& log_forwarder);

std::string random_name();
/// The name that tells a job on several machines from other jobs.
std::string job_name_of(const LaunchOptions& options);

/// On a terminal a rank may have left a progress bar open, so this starts a line of its own.
void print_notice(const std::string& message);

}  // namespace weft::dist
