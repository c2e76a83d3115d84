// What the launchers share: a rank's process, its environment and its output.
#pragma once

#include <csignal>
#include <map>

#include "dist/launch/launch.h"
#include "dist/launch/log_forwarder.h"

namespace weft::dist {

using Environment = std::map<std::string, std::string>;
using Streams = std::map<int, Descriptor>;  // what takes the place of a rank's own

/// A process group of its own, tied to the launcher by a pipe that nothing is written to. When the
/// launcher's end closes, the kernel kills the group.
class RankProcess {
 public:
  RankProcess(std::vector<std::string> command, const Environment& environment,
              const sigset_t& mask, const Streams& streams);
  RankProcess(const RankProcess&) = delete;
  RankProcess& operator=(const RankProcess&) = delete;
  ~RankProcess() { end(); }

  void signal(int number) const { kill(-pid_, number); }
  /// How it ended, if it has. The process is not reaped, so its number cannot go to another.
  std::optional<siginfo_t> outcome() const;

 private:
  void end() const;

  pid_t pid_;
  int lifeline_ = -1;
};

/// "exited with status 1".
std::string ending(const siginfo_t& outcome);

int threads_of_each(const Launch& job);
/// The launcher's own, with each rank's share of the cores.
Environment environment_for(const Launch& job);
Streams streams_for(int rank, Labels labels, LogForwarder& relay);

std::string random_name();
/// What tells a job on several machines from others.
std::string shared_name(const Launch& job);

/// On a terminal a rank may have left a progress bar open, so this starts a line of its own.
void say(const std::string& message);

}  // namespace weft::dist
