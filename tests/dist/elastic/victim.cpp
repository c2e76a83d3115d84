// An elastic worker that faults_test.cpp can strike at any phase of a round.
// Usage: victim FOLDER FRAGMENTS DELAY
//
// It stands between weft and the system's `send` and `recv`. There it learns the phase, and can cut
// its own links. A fault is a file in the folder, named for its phase; the first to take it
// suffers.
#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <weft/weft.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <mutex>
#include <random>
#include <thread>

#include "dist/elastic/message.h"
#include "dist/rendezvous/rank_env.h"

namespace {

using namespace weft;
using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

std::string folder;
std::atomic<int> coordinators_port = 0;
std::atomic<Clock::time_point> cut_from_coordinator;  // until then
std::atomic<Clock::time_point> cut_from_workers;

std::mutex watched_mutex;
std::map<std::pair<int, int>, epoll_event> watched;  // by the epoll instance and the descriptor

/// Asio's epoll is edge-triggered, so the events that were ignored during a cut are raised again.
void end_cut(Clock::time_point end) {
  std::this_thread::sleep_until(end);
  const std::lock_guard lock(watched_mutex);
  for (auto& [key, event] : watched)
    syscall(SYS_epoll_ctl, key.first, EPOLL_CTL_MOD, key.second, &event);
}

void reach(const std::string& phase) {
  thread_local std::mt19937 coin(std::random_device{}());
  const std::string taken = fmt::format("{}/taken", folder);
  const bool is_rare = phase == "state" || phase == "admit";
  if ((!is_rare && coin() % 3 != 0) || rename((folder + "/" + phase).c_str(), taken.c_str()) != 0)
    return;
  std::string kind;
  int length = 0;
  std::ifstream(taken) >> kind >> length;
  std::ofstream(folder + "/victim") << getpid() << std::endl;
  const Clock::time_point end = Clock::now() + milliseconds(length);
  if (kind == "kill") raise(SIGKILL);
  if (kind == "freeze") raise(SIGSTOP);
  if (kind == "join") std::this_thread::sleep_until(end);
  if (kind == "cut" || kind == "cut-coordinator") cut_from_coordinator = end;
  if (kind == "cut" || kind == "cut-workers") cut_from_workers = end;
  if (kind.starts_with("cut")) std::thread(end_cut, end).detach();
}

bool is_to_coordinator(int socket) {
  sockaddr_in other{};
  socklen_t size = sizeof other;
  getpeername(socket, reinterpret_cast<sockaddr*>(&other), &size);
  return ntohs(other.sin_port) == coordinators_port;
}

/// As on a broken link, nothing moves, and nothing says so.
bool is_cut(int socket) {
  if (Clock::now() >= (is_to_coordinator(socket) ? cut_from_coordinator : cut_from_workers).load())
    return false;
  errno = EAGAIN;
  return true;
}

void notice(const void* bytes, ssize_t count, std::initializer_list<const char*> kinds) {
  const std::string_view start(static_cast<const char*>(bytes), std::clamp<ssize_t>(count, 0, 32));
  for (const std::string kind : kinds) {  // as CBOR has it
    if (start.find(fmt::format("\x82{:c}{}", static_cast<char>(0x60 + kind.size()), kind)) !=
        std::string_view::npos)
      reach(kind);
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t send(int socket, const void* bytes, size_t size, int flags) {
  if (coordinators_port != 0) {
    notice(bytes, static_cast<ssize_t>(size), {"arrive", "vote", "state"});
    if (!is_to_coordinator(socket)) reach("reduce");
    if (is_cut(socket)) return -1;
  }
  return syscall(SYS_sendto, socket, bytes, size, flags, nullptr, 0);
}

extern "C" ssize_t recv(int socket, void* bytes, size_t size, int flags) {
  const bool is_watched = coordinators_port != 0 && flags == 0;  // Gloo gives flags
  if (is_watched && is_cut(socket)) return -1;
  const ssize_t count = syscall(SYS_recvfrom, socket, bytes, size, flags, nullptr, nullptr);
  if (is_watched && count > 0) notice(bytes, count, {"go", "commit", "admit"});
  return count;
}

extern "C" int epoll_ctl(int epoll, int operation, int descriptor, epoll_event* event) noexcept {
  const std::lock_guard lock(watched_mutex);
  if (operation != EPOLL_CTL_DEL) watched[{epoll, descriptor}] = *event;
  return static_cast<int>(syscall(SYS_epoll_ctl, epoll, operation, descriptor, event));
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

int main(int argc, char** argv) try {
  if (argc != 4) return 2;
  folder = argv[1];
  const dist::Group world = dist::init();
  coordinators_port = dist::Address::parse("", dist::env_text(dist::coordinator_variable)).port;
  const dist::Workers workers(world);
  nn::Sequential model{nn::Linear(100, 200), nn::BatchNorm(200), nn::ReLU(), nn::Linear(200, 3)};
  model.shard(workers.group());
  optim::AdamW inner(model.parameters());
  optim::DiLoCo diloco(
      model, inner, workers,
      {.sync_every = 4, .fragments = std::stoi(argv[2]), .delay = std::stoi(argv[3])});
  manual_seed(getpid());

  for (std::int64_t logged = -1;;) {
    reach("step");
    std::this_thread::sleep_for(milliseconds(3));
    const std::vector<optim::Round> rounds =
        diloco.step(backward(mean(square(model(randn({4, 100})) - 1))));
    NamedTensors outer;
    for (const auto& [name, value] : diloco.state_dict()) {
      if (name.starts_with("outer.") && name != "outer.step" && name != "outer.last_begun")
        outer.add(name, value);
    }
    const auto round = outer.at("outer.rounds").item<std::int64_t>();
    if (std::exchange(logged, round) == round || world.rank() > 0) continue;
    std::ofstream(folder + "/rounds", std::ios::app)
        << fmt::format("{} {} {}\n", round, rounds.empty() ? 0 : rounds.back().members.size(),
                       dist::fingerprint(dist::pack(outer)));
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "victim: {}\n", error.what());
  return 1;
}
