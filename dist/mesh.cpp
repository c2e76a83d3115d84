#include "dist/mesh.h"

#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/store.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>
#include <pthread.h>

#include <csignal>
#include <fstream>
#include <future>
#include <thread>

#include "tensor/fail.h"

namespace weft::dist {
namespace {

using std::chrono::milliseconds;

double seconds(milliseconds duration) { return std::chrono::duration<double>(duration).count(); }

/// Gloo's own file store ignores our deadline, and polls slowly.
class FolderStore final : public gloo::rendezvous::Store {
 public:
  explicit FolderStore(Rendezvous rendezvous)
      : rendezvous_(std::move(rendezvous)), deadline_(Clock::now() + rendezvous_.timeout) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    const std::string partial = path(key) + ".partial";
    if (!std::ofstream(partial, std::ios::binary).write(data.data(), std::ssize(data)).flush()) {
      fail("cannot write {}", partial);
    }
    std::filesystem::rename(partial, path(key));
  }

  std::vector<char> get(const std::string& key) override {
    wait({key});
    std::ifstream file(path(key), std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) {
      while (!std::filesystem::exists(path(key))) {
        if (Clock::now() > deadline_) {
          fail("rank {} did not arrive within {} s", key.substr(key.rfind('_') + 1),
               seconds(rendezvous_.timeout));
        }
        std::this_thread::sleep_for(milliseconds(1));
      }
    }
  }

  void wait(const std::vector<std::string>& keys, const milliseconds& /*timeout*/) override {
    wait(keys);
  }

  /// Removes this rank's files, once every rank has read them.
  void clean() const {
    std::error_code ignored;
    for (const char* prefix : {"", "rank_"}) {
      std::filesystem::remove(path(prefix + std::to_string(rendezvous_.rank)), ignored);
    }
  }

 private:
  std::string path(const std::string& key) const {
    return rendezvous_.folder / fmt::format("{}.{}", rendezvous_.group, key);
  }

  Rendezvous rendezvous_;
  Clock::time_point deadline_;
};

/// Gloo's I/O thread inherits its creator's scheduling policy. Under the default one it preempts
/// the caller and then spins on a lock that the caller holds, which stalls a collective for 4 ms.
std::shared_ptr<gloo::transport::Device> loopback_device() {
  return std::async(std::launch::async,
                    [] {
                      const sched_param none{};
                      pthread_setschedparam(pthread_self(), SCHED_BATCH, &none);
                      gloo::transport::tcp::attr address;
                      address.hostname = "127.0.0.1";
                      address.ai_family = AF_INET;
                      return gloo::transport::tcp::CreateDevice(address);
                    })
      .get();
}

/// Gloo takes the store by reference until 2025, and by shared pointer since.
void connect(auto& context, const std::shared_ptr<gloo::rendezvous::Store>& store) {
  std::shared_ptr<gloo::transport::Device> device = loopback_device();
  if constexpr (requires { context.connectFullMesh(store, device); }) {
    context.connectFullMesh(store, device);
  } else {
    context.connectFullMesh(*store, device);
  }
}

/// Gloo writes to sockets plainly, so a dead peer would kill this rank instead of raising an error.
void ignore_broken_pipes() {
  struct sigaction current {};
  sigaction(SIGPIPE, nullptr, &current);
  if (current.sa_handler == SIG_DFL) std::signal(SIGPIPE, SIG_IGN);
}

}  // namespace

Mesh::Mesh(const Rendezvous& rendezvous) : timeout_(rendezvous.timeout) {
  ignore_broken_pipes();
  try {
    const auto store = std::make_shared<FolderStore>(rendezvous);
    const auto context =
        std::make_shared<gloo::rendezvous::Context>(rendezvous.rank, rendezvous.size);
    context->setTimeout(timeout_);
    connect(*context, store);
    context_ = context;

    // Connecting can succeed on some ranks only, so each greets all the others.
    std::vector<std::byte> greetings(rendezvous.size);
    std::vector<std::span<std::byte>> in;
    in.reserve(greetings.size());
    for (std::byte& greeting : greetings) in.emplace_back(&greeting, 1);
    const std::vector<std::span<const std::byte>> out(rendezvous.size, in[rendezvous.rank]);
    exchange(out, in, Clock::now() + timeout_);
    store->clean();
  } catch (const std::exception& error) {
    fail("dist::init: rank {} of {} cannot join the others: {}", rendezvous.rank, rendezvous.size,
         error.what());
  }
}

void Mesh::exchange(const std::vector<std::span<const std::byte>>& out,
                    const std::vector<std::span<std::byte>>& in, Clock::time_point deadline) {
  using Buffers = std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>>;
  const auto time_left = [&] {  // Gloo's timeouts are for one wait, and 0 is not "never"
    return std::max(milliseconds(1), std::chrono::ceil<milliseconds>(deadline - Clock::now()));
  };
  const int size = context_->size;
  const std::uint64_t slot = round_++;
  int peer = 0;
  try {
    Buffers receives(size);
    Buffers sends(size);
    for (peer = 0; peer < size; ++peer) {
      if (peer != context_->rank && !in[peer].empty()) {
        receives[peer] = context_->createUnboundBuffer(in[peer].data(), in[peer].size());
        receives[peer]->recv(peer, slot);
      }
      if (peer != context_->rank && !out[peer].empty()) {
        sends[peer] = context_->createUnboundBuffer(const_cast<std::byte*>(out[peer].data()),
                                                    out[peer].size());
        sends[peer]->send(peer, slot);
      }
    }
    for (peer = 0; peer < size; ++peer) {
      if (receives[peer]) receives[peer]->waitRecv(time_left());
    }
    for (peer = 0; peer < size; ++peer) {
      if (sends[peer]) sends[peer]->waitSend(time_left());
    }
  } catch (const std::exception&) {
    close();
    if (Clock::now() < deadline) fail<PeerLost>("rank {} is gone: its connection closed", peer);
    fail<PeerLost>("rank {} did not answer within {} s; if it is only slow, raise WEFT_TIMEOUT",
                   peer, seconds(timeout_));
  }
}

}  // namespace weft::dist
