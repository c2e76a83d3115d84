#include "dist/transport/elastic_transport.h"

namespace weft::dist {
namespace {

struct WorkerHello {
  std::uint64_t coordinator_id;
  std::int64_t generation;
  std::int64_t rank;
};

class ElasticTransport final : public Transport {
 public:
  ElasticTransport(EventLoop& loop, Listener& listener, const PeerList& peers,
                   FailureDetector& detector)
      : loop_(loop), detector_(detector), connections_(peers.endpoints.size()) {
    rank = peers.rank;
    for (int peer = 0; peer < std::ssize(connections_); ++peer) job_ranks.push_back(peer);
    for (int peer = 0; peer < rank; ++peer) {
      add(peer, Connection(loop, peers.endpoints[peer]));
      connections_[peer].send(packed(WorkerHello{peers.coordinator_id, peers.generation, rank}));
    }
    const auto admit = [&](Connection& client, const std::string& frame) {
      const auto hello = unpacked<WorkerHello>(frame);
      if (hello.coordinator_id != peers.coordinator_id) return client.close();
      if (hello.generation > peers.generation) return;  // it waits for this rank's next list
      const bool is_expected = hello.generation == peers.generation && hello.rank > rank &&
                               hello.rank < std::ssize(connections_);
      is_expected ? add(hello.rank, std::move(client)) : client.close();
    };
    wait_for([&](int peer) { return connections_[peer].has_connected(); },
             [&] { listener.accept(admit); });
  }

  void exchange(const Outgoing& out, const Incoming& in, Clock::time_point /*deadline*/) override {
    for (const int peer : job_ranks) {
      if (peer != rank && !out[peer].empty())
        connections_[peer].send(
            {reinterpret_cast<const char*>(out[peer].data()), out[peer].size()});
    }
    Incoming missing = in;
    wait_for([&](int peer) {
      if (const auto frame = missing[peer].empty() ? std::nullopt : connections_[peer].receive()) {
        if (frame->size() > in[peer].size()) throw PeerLost("a worker has sent too much");
        std::memcpy(std::exchange(missing[peer], {}).data(), frame->data(), frame->size());
      }
      return missing[peer].empty() && connections_[peer].is_flushed();
    });
  }

  void close() override { connections_.clear(); }

 private:
  void add(std::int64_t peer, Connection connection) {
    connection.trust();
    connection.start_heartbeats(detector_.timeout);
    connections_[peer] = std::move(connection);
  }

  void wait_for(
      const std::function<bool(int peer)>& is_done,
      const std::function<void()>& between_polls = [] {}) {
    const Clock::time_point start = Clock::now();
    // The time is read before each poll, so that no peer is blamed if this process is suspended.
    for (Clock::time_point now = start;; now = Clock::now(), loop_.poll()) {
      between_polls();
      bool are_all_done = true;
      bool is_broken = false;
      for (const int peer : job_ranks) {
        if (peer == rank || is_done(peer)) continue;
        const Connection& connection = connections_[peer];
        are_all_done = false;
        is_broken |= connection.has_connected() && !connection.is_open();
        if (now - std::max(start, connection.last_heard()) > detector_.timeout)
          detector_.silent.insert(peer);
      }
      if (are_all_done) return;
      if (is_broken || !detector_.silent.empty() || detector_.is_cancelled())
        throw PeerLost("a worker is gone or silent");
    }
  }

  EventLoop& loop_;
  FailureDetector& detector_;
  std::vector<Connection> connections_;
};

}  // namespace

std::unique_ptr<Transport> connect_elastic(EventLoop& loop, Listener& listener,
                                           const PeerList& peers, FailureDetector& detector) {
  return std::make_unique<ElasticTransport>(loop, listener, peers, detector);
}

}  // namespace weft::dist
