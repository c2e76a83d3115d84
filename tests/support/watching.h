// Starting a command, and watching it while it runs.
#pragma once

#include "dist/transport/connection.h"
#include "tests/support/processes.h"

namespace weft::test {

/// Runs one shell command in the folder, with the built `weft` first on the path.
inline std::unique_ptr<Process> background(const TemporaryFolder& folder, const std::string& log,
                                           const std::string& command) {
  const std::string script = "cd '" + folder.path() + "' && PATH='" + command_folder().string() +
                             "':$PATH && exec " + command;
  return std::make_unique<Process>(folder / log, std::vector<std::string>{"sh", "-c", script});
}

/// Whether it comes true within a minute.
inline bool eventually(const std::function<bool()>& condition) {
  for (const auto end = dist::Clock::now() + std::chrono::minutes(1); dist::Clock::now() < end;
       std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    if (condition()) return true;
  }
  return false;
}

inline std::string free_address() {
  dist::EventLoop loop;
  const dist::Listener listener(loop, {dist::Address{"127.0.0.1", 0}});
  return dist::Address{"127.0.0.1", listener.port()}.text();
}

/// The fields of a process's status that follow its name: its state, its parent, and so on.
inline std::string status_of(const std::string& process) {
  const std::string all = read_file("/proc/" + process + "/stat");
  return all.substr(std::min(all.size(), all.rfind(") ") + 2));
}

/// Or gone.
inline bool is_stopped(pid_t process) {
  const std::string status = status_of(std::to_string(process));
  return status.empty() || status[0] == 'T' || status[0] == 'Z';
}

/// In the order of their numbers.
inline std::vector<pid_t> children_of(const Process& parent) {
  std::vector<pid_t> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::string name = entry.path().filename();
    char state = 0;
    pid_t its_parent = 0;
    if (std::isdigit(name[0]) != 0) std::istringstream(status_of(name)) >> state >> its_parent;
    if (its_parent == parent.id()) children.push_back(std::stoi(name));
  }
  std::ranges::sort(children);
  return children;
}

}  // namespace weft::test
