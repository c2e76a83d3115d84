#include "dist/transport/gloo_mesh.h"

#include <fcntl.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/store.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <future>
#include <map>
#include <numeric>
#include <set>

#include "tensor/fail.h"

namespace weft::dist {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

/// In Gloo every rank sets one key and then gets the others', so a set can be an all-gather.
class RendezvousStore final : public gloo::rendezvous::Store {
 public:
  explicit RendezvousStore(Rendezvous& rendezvous) : rendezvous_(rendezvous) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    for (const std::string& entry :
         rendezvous_.all_gather(key + '\n' + std::string(data.begin(), data.end()))) {
      const auto end_of_key = std::ranges::find(entry, '\n');
      if (end_of_key == entry.end()) fail("another rank has failed to connect: {}", entry);
      entries_[{entry.begin(), end_of_key}] = {end_of_key + 1, entry.end()};
    }
  }

  std::vector<char> get(const std::string& key) override { return entries_.at(key); }
  void wait(const std::vector<std::string>& /*keys*/) override {}
  void wait(const std::vector<std::string>& /*keys*/, const milliseconds& /*timeout*/) override {}

 private:
  Rendezvous& rendezvous_;
  std::map<std::string, std::vector<char>> entries_;
};

void set_policy(pid_t thread, int policy) {
  const sched_param none{};
  sched_setscheduler(thread, policy, &none);
}

/// The numbers that name the entries of a folder in /proc.
std::set<int> numbers_in(const char* folder) {
  std::set<int> numbers;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error))
    numbers.insert(std::stoi(entry->path().filename()));
  return numbers;
}

/// The id of the I/O thread that Gloo has started since `before`, or 0. Newer versions rename it.
pid_t new_io_thread(const std::set<int>& before, const std::string& inherited_name) {
  for (const pid_t id : numbers_in("/proc/self/task")) {
    std::string name;
    std::ifstream(fmt::format("/proc/self/task/{}/comm", id)) >> name;
    if (!before.contains(id) && (name == inherited_name || name == "gloo_tcp_loop")) return id;
  }
  return 0;
}

/// From May 2023 on, a device of Gloo's listens for as long as it lives, and aborts the process if
/// clients use up its descriptors. Gloo will unregister and close the socket's descriptor, so an
/// idle one takes its place.
void stop_listening([[maybe_unused]] gloo::transport::Device& device) {
#if __has_include(<gloo/transport/tcp/listener.h>)
  namespace tcp = gloo::transport::tcp;
  const sockaddr_storage address =
      static_cast<const tcp::Address&>(device.createContext(0, 2)->createPair(1)->address())
          .getSockaddr();
  for (const int socket : numbers_in("/proc/self/fd")) {
    int listens = 0;
    socklen_t size = sizeof listens;
    if (getsockopt(socket, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) != 0 || listens == 0)
      continue;
    sockaddr_storage own{};
    size = sizeof own;
    getsockname(socket, reinterpret_cast<sockaddr*>(&own), &size);
    if (std::memcmp(&own, &address, size) != 0) continue;
    const int idle = eventfd(0, EFD_CLOEXEC);
    if (idle < 0) fail("cannot close Gloo's port: {}", std::strerror(errno));
    static_cast<tcp::Device&>(device).unregisterDescriptor(socket, nullptr);
    dup3(idle, socket, O_CLOEXEC);
    close(idle);
    static_cast<tcp::Device&>(device).registerDescriptor(socket, 0, nullptr);
  }
#endif
}

/// A device, and its I/O thread, which inherits its creator's name and scheduling policy. Under the
/// default policy it preempts the caller and then spins on a lock that the caller holds, which
/// stalls a small collective for 4 ms.
std::pair<std::shared_ptr<gloo::transport::Device>, pid_t> device_at(const std::string& host) {
  const auto create = [&] {
    const std::string name = fmt::format("gloo-{}", gettid());
    pthread_setname_np(pthread_self(), name.c_str());
    set_policy(gettid(), SCHED_BATCH);
    gloo::transport::tcp::attr address;
    address.hostname = host;
    if (const char* interface = std::getenv("WEFT_INTERFACE")) address.iface = interface;
    const std::set<int> threads = numbers_in("/proc/self/task");
    auto device = gloo::transport::tcp::CreateDevice(address);
    return std::pair(std::move(device), new_io_thread(threads, name));
  };
  return std::async(std::launch::async, create).get();
}

/// Gloo takes the store by reference until 2025, and by shared pointer since.
void connect_all(auto& context, const std::shared_ptr<gloo::rendezvous::Store>& store,
                 std::shared_ptr<gloo::transport::Device> device) {
  if constexpr (requires { context.connectFullMesh(store, device); }) {
    context.connectFullMesh(store, device);
  } else {
    context.connectFullMesh(*store, device);
  }
}

/// Gloo does not pass MSG_NOSIGNAL, so a dead peer would kill this rank instead of raising an
/// error.
void ignore_broken_pipes() {
  struct sigaction current {};
  sigaction(SIGPIPE, nullptr, &current);
  if (current.sa_handler == SIG_DFL) std::signal(SIGPIPE, SIG_IGN);
}

/// The host in one of Gloo's addresses, which read "[HOST]:PORT".
std::string host_in(const std::string& address) { return address.substr(1, address.find(']') - 1); }

}  // namespace

GlooMesh::GlooMesh(const RankEnv& job, Rendezvous& rendezvous, milliseconds timeout)
    : rank_(job.rank) {
  ignore_broken_pipes();
  const std::string host = rendezvous.reachable_host(job);
  // Gloo listens for a moment, and takes the first client for the rank that it expects. If that was
  // an unknown client, all ranks start again.
  constexpr int attempts = 5;
  for (int attempt = 1;; ++attempt) {
    const std::vector<std::string> errors = rendezvous.all_gather(try_to_connect(
        job, rendezvous, host, std::min<milliseconds>(timeout / 5 + 1ms, attempt * attempt * 1s)));
    const auto error = std::ranges::find_if_not(errors, &std::string::empty);
    if (error == errors.end()) return;
    if (attempt == attempts) fail("on rank {}: {}", error - errors.begin(), *error);
  }
}

/// Returns an error message, which is empty on success.
std::string GlooMesh::try_to_connect(const RankEnv& job, Rendezvous& rendezvous,
                                     const std::string& host, milliseconds timeout) {
  close();
  const auto [device, io_thread] = device_at(host);
  io_thread_ = io_thread;
  rendezvous.all_gather("");  // so that no rank listens while it waits for a late one
  try {
    const auto context = std::make_shared<gloo::rendezvous::Context>(job.rank, job.size);
    context->setTimeout(timeout);  // Gloo waits five times this to connect
    connect_all(*context, std::make_shared<RendezvousStore>(rendezvous), device);
    context_ = context;
    host_ = std::getenv("WEFT_INTERFACE") == nullptr
                ? host
                : host_in(context->getPair((rank_ + 1) % job.size)->address().str());

    std::vector<int> ranks(job.size);
    std::iota(ranks.begin(), ranks.end(), 0);
    std::vector<std::uint64_t> tokens(job.size);
    tokens[rank_] = fingerprint(job.name);
    Transport::Incoming in;
    in.reserve(tokens.size());
    for (std::uint64_t& token : tokens) in.push_back(std::as_writable_bytes(std::span(&token, 1)));
    if (const std::optional<Stall> stall =
            exchange(ranks, 0, {in.size(), in[rank_]}, in, Clock::now() + 4 * timeout)) {
      close();
      return fmt::format("rank {} did not answer", stall->rank);
    }
    stop_listening(*device);
    return std::ranges::count(tokens, tokens[rank_]) == job.size ? ""
                                                                 : "an unknown client answered";
  } catch (const Error&) {
    throw;  // from the rendezvous, so another attempt would not help
  } catch (const std::exception& error) {
    return error.what();
  }
}

std::optional<Stall> GlooMesh::exchange(const std::vector<int>& ranks, std::uint64_t slot,
                                        const Transport::Outgoing& out,
                                        const Transport::Incoming& in, Clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<gloo::Context> context = context_;
  lock.unlock();
  if (!context) return Stall{rank_, false};

  // Every wait ends before its buffer is destroyed, though soon after the first failure.
  std::optional<Stall> stall;
  const auto for_each_peer = [&](const auto& step) {
    for (std::size_t peer = 0; peer < ranks.size(); ++peer) {
      try {
        if (ranks[peer] != rank_ && !(stall && stall->rank == ranks[peer])) step(peer);
      } catch (const std::exception&) {
        if (!stall) stall = {ranks[peer], Clock::now() >= deadline};
        deadline = std::min(deadline, Clock::now() + 200ms);
      }
    }
  };
  // Gloo's timeouts are for one wait, and 0 is not "never".
  const auto time_left = [&] { return std::max(1ms, time_until(deadline)); };
  std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> receives(in.size());
  std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> sends(out.size());
  for_each_peer([&](std::size_t peer) {
    if (!in[peer].empty()) {
      auto buffer = context->createUnboundBuffer(in[peer].data(), in[peer].size());
      buffer->recv(ranks[peer], slot);
      receives[peer] = std::move(buffer);
    }
    if (!out[peer].empty()) {
      auto buffer =
          context->createUnboundBuffer(const_cast<std::byte*>(out[peer].data()), out[peer].size());
      buffer->send(ranks[peer], slot);
      sends[peer] = std::move(buffer);
    }
  });
  for_each_peer([&](std::size_t peer) {
    if (receives[peer]) receives[peer]->waitRecv(time_left());
  });
  for_each_peer([&](std::size_t peer) {
    if (sends[peer]) sends[peer]->waitSend(time_left());
  });
  return stall;
}

void GlooMesh::set_urgent(bool on) {
  const std::lock_guard lock(mutex_);
  urgent_groups_ += on ? 1 : -1;
  if (context_ && io_thread_ != 0)
    set_policy(io_thread_, urgent_groups_ > 0 ? SCHED_OTHER : SCHED_BATCH);
}

void GlooMesh::close() {
  const std::lock_guard lock(mutex_);
  context_ = nullptr;
}

}  // namespace weft::dist
