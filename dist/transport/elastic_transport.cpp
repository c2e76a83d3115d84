#include "dist/transport/elastic_transport.h"

#include <atomic>
#include <future>

#include "tensor/on_exit.h"

namespace weft::dist {
namespace {

using namespace std::chrono_literals;

struct Greeting {
  std::uint64_t coordinator;
  std::int64_t generation;
  std::int64_t place;
};

Socket dial(const Endpoint& door, const std::atomic<bool>& is_wanted) {
  Socket socket;
  while (!socket.is_open() && is_wanted)
    socket = Socket::connect(door, Clock::now() + (door.address ? 1s : 10ms));
  return socket;
}

}  // namespace

std::map<int, Channel> Door::answer(const Roster& roster) {
  for (Socket socket = socket_.accept(); socket.is_open(); socket = socket_.accept()) {
    callers_.push_back({Channel(std::move(socket))});
    if (callers_.size() > most_ranks) callers_.pop_front();
  }
  std::map<int, Channel> expected;
  for (auto& [channel, said] : callers_) {
    if (said.empty()) channel.pump();
    if (said.empty() && channel.has_frame()) said = channel.take();
    if (said.empty()) continue;
    Greeting greeting{};
    if (said.size() == sizeof greeting) std::memcpy(&greeting, said.data(), sizeof greeting);
    const bool is_ours = greeting.coordinator == roster.coordinator;
    if (is_ours && greeting.generation > roster.generation) continue;
    Channel taken = std::exchange(channel, {});
    if (is_ours && greeting.generation == roster.generation && greeting.place > roster.place &&
        greeting.place < std::ssize(roster.doors))
      expected[static_cast<int>(greeting.place)] = std::move(taken);
  }
  std::erase_if(callers_, [](const Caller& caller) { return !caller.channel.is_open(); });
  return expected;
}

LaneWires::LaneWires(Door& door, const Roster& roster, Watch& watch)
    : place_(roster.place), size_(static_cast<int>(roster.doors.size())), watch_(watch) {
  std::atomic<bool> is_wanted = true;
  std::map<int, std::future<Socket>> calls;
  const OnExit hang_up([&] { is_wanted = false; });
  for (int peer = 0; peer < place_; ++peer)
    calls[peer] = std::async(std::launch::async, dial, roster.doors[peer], std::cref(is_wanted));

  const auto connect = [&] {
    peers_.merge(door.answer(roster));
    for (auto& [peer, call] : calls) {
      if (!call.valid() || call.wait_for(1ms) != std::future_status::ready) continue;
      peers_[peer] = Channel(call.get());
      peers_[peer].send(packed(Greeting{roster.coordinator, roster.generation, place_}));
    }
    for (auto& [peer, channel] : peers_) channel.trust(watch_.patience);
  };
  wait_while([&](int peer) { return !peers_.contains(peer); }, connect, door.socket().number());
}

void LaneWires::exchange(const std::vector<std::span<const std::byte>>& out,
                         const std::vector<std::span<std::byte>>& in) {
  for (auto& [peer, channel] : peers_) {
    if (!out[peer].empty())
      channel.send({reinterpret_cast<const char*>(out[peer].data()), out[peer].size()});
  }
  wait_while(
      [&](int peer) {
        return !peers_[peer].is_flushed() || (!in[peer].empty() && !peers_[peer].has_frame());
      },
      {});
  for (auto& [peer, channel] : peers_) {
    if (in[peer].empty()) continue;
    const std::string frame = channel.take();
    if (frame.size() > in[peer].size()) throw PeerLost("a worker has sent too much");
    std::memcpy(in[peer].data(), frame.data(), frame.size());
  }
}

void LaneWires::wait_while(const std::function<bool(int)>& is_awaited,
                           const std::function<void()>& progress, int door) {
  for (const Clock::time_point start = Clock::now();;) {
    const Clock::time_point now = Clock::now();  // first, in case this process is frozen below
    if (progress) progress();
    std::vector<pollfd> interests{{door, POLLIN, 0}};
    for (auto& [peer, channel] : peers_) {
      channel.pump();
      interests.push_back(channel.interest());
    }
    bool is_done = true;
    bool is_broken = false;
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == place_ || !is_awaited(peer)) continue;
      is_done = false;
      const auto found = peers_.find(peer);
      const bool is_known = found != peers_.end();
      is_broken |= is_known && !found->second.is_open();
      if (now - std::max(start, is_known ? found->second.last_heard() : start) > watch_.patience)
        watch_.silent.insert(peer);
    }
    if (is_done) return;
    if (is_broken || !watch_.silent.empty() || watch_.is_called_off())
      throw PeerLost("a worker is gone or silent");
    wait_a_moment(std::move(interests));
  }
}

}  // namespace weft::dist
