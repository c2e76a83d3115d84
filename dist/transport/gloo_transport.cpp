#include "dist/transport/gloo_transport.h"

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
#include <mutex>
#include <numeric>
#include <set>
#include <thread>

#include "tensor/fail.h"

namespace weft::dist {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

/// Gloo's ranks each set a key, and then get the others'. So a set can be a round of the meeting.
class MeetingStore final : public gloo::rendezvous::Store {
 public:
  explicit MeetingStore(Rendezvous& meeting) : meeting_(meeting) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    for (const std::string& entry :
         meeting_.share(key + '\n' + std::string(data.begin(), data.end()))) {
      const auto end_of_key = std::ranges::find(entry, '\n');
      if (end_of_key == entry.end()) fail("another rank has failed to connect: {}", entry);
      entries_[{entry.begin(), end_of_key}] = {end_of_key + 1, entry.end()};
    }
  }

  std::vector<char> get(const std::string& key) override { return entries_.at(key); }
  void wait(const std::vector<std::string>& /*keys*/) override {}
  void wait(const std::vector<std::string>& /*keys*/, const milliseconds& /*timeout*/) override {}

 private:
  Rendezvous& meeting_;
  std::map<std::string, std::vector<char>> entries_;
};

/// The address at which the others can reach this rank: that by which it reached the meeting. On
/// the meeting's own machine, it is that by which the others did.
std::string own_host(const RankEnv& job, Rendezvous& meeting) {
  std::string own = meeting.socket().own_host();
  const bool is_far = own != meeting.socket().other_host();
  const std::vector<std::string> hosts = meeting.share(is_far ? meeting.socket().other_host() : "");
  const auto used =
      std::ranges::find_if(hosts, [](const std::string& host) { return !host.empty(); });
  if (job.is_on_one_machine || used == hosts.end()) return "127.0.0.1";
  return is_far ? own : *used;
}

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

/// Gloo's thread that is not among those from `before`, or 0. Newer versions rename it.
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

/// Gloo writes to sockets plainly, so a dead peer would kill this rank instead of raising an error.
void ignore_broken_pipes() {
  struct sigaction current {};
  sigaction(SIGPIPE, nullptr, &current);
  if (current.sa_handler == SIG_DFL) std::signal(SIGPIPE, SIG_IGN);
}

}  // namespace

struct GlooTransport::Connections {
  std::mutex mutex;
  std::shared_ptr<gloo::Context> context;  // null once a rank is lost
  std::string loss;
  pid_t io_thread = 0;
  int hurried = 0;  // the groups that have asked for that
};

GlooTransport::GlooTransport(const RankEnv& job, Rendezvous& meeting, std::uint32_t channel,
                             milliseconds timeout)
    : rank_(job.rank), job_ranks_(job.size), channel_(channel), timeout_(timeout) {
  ignore_broken_pipes();
  std::iota(job_ranks_.begin(), job_ranks_.end(), 0);
  const std::string host = own_host(job, meeting);
  // Gloo listens for a moment, and takes the first caller for the rank that it expects. If that was
  // a stranger, all start again.
  constexpr int attempts = 5;
  for (int attempt = 1;; ++attempt) {
    const std::vector<std::string> faults = meeting.share(connect(
        job, meeting, host, std::min<milliseconds>(timeout / 5 + 1ms, attempt * attempt * 1s)));
    const auto fault =
        std::ranges::find_if(faults, [](const std::string& text) { return !text.empty(); });
    if (fault == faults.end()) return;
    if (attempt == attempts) fail("on rank {}: {}", fault - faults.begin(), *fault);
  }
}

GlooTransport::GlooTransport(std::shared_ptr<Transport> wires, int rank, int size)
    : wires_(std::move(wires)), rank_(rank), job_ranks_(size), channel_(0), timeout_(0) {
  std::iota(job_ranks_.begin(), job_ranks_.end(), 0);
}

std::string GlooTransport::connect(const RankEnv& job, Rendezvous& meeting, const std::string& host,
                                   milliseconds patience) {
  connections_ = std::make_shared<Connections>();
  round_ = 0;
  const auto [device, io_thread] = device_at(host);
  connections_->io_thread = io_thread;
  meeting.share("");  // so that none listens while it waits for a rank that is late
  try {
    const auto context = std::make_shared<gloo::rendezvous::Context>(job.rank, job.size);
    context->setTimeout(patience);  // Gloo waits five times this to connect
    connect_all(*context, std::make_shared<MeetingStore>(meeting), device);
    connections_->context = context;

    std::vector<std::uint64_t> greetings(job.size);
    greetings[job.rank] = fingerprint(job.name);
    std::vector<std::span<std::byte>> in;
    in.reserve(greetings.size());
    for (std::uint64_t& greeting : greetings)
      in.push_back(std::as_writable_bytes(std::span(&greeting, 1)));
    exchange({in.size(), in[job.rank]}, in, Clock::now() + 4 * patience);
    stop_listening(*device);
    return std::ranges::count(greetings, greetings[job.rank]) == job.size ? ""
                                                                          : "a stranger answered";
  } catch (const PeerLost& lost) {
    return lost.what();
  } catch (const Error&) {
    throw;  // the meeting's
  } catch (const std::exception& error) {
    return error.what();
  }
}

GlooTransport GlooTransport::among(const std::vector<int>& ranks, std::uint32_t channel) const {
  GlooTransport part = *this;
  part.rank_ = static_cast<int>(std::ranges::find(ranks, rank_) - ranks.begin());
  part.job_ranks_.resize(ranks.size());
  std::ranges::transform(ranks, part.job_ranks_.begin(),
                         [&](int rank) { return job_ranks_[rank]; });
  part.channel_ = channel;
  part.round_ = 0;
  part.is_subgroup_ = true;
  return part;
}

void GlooTransport::interrupt_no_other_thread() { set_policy(gettid(), SCHED_BATCH); }

void GlooTransport::hurry(bool on) const {
  if (!connections_) return;
  const std::lock_guard lock(connections_->mutex);
  connections_->hurried += on ? 1 : -1;
  if (connections_->context && connections_->io_thread != 0)
    set_policy(connections_->io_thread, connections_->hurried > 0 ? SCHED_OTHER : SCHED_BATCH);
}

void GlooTransport::exchange(const std::vector<std::span<const std::byte>>& out,
                             const std::vector<std::span<std::byte>>& in,
                             Clock::time_point deadline) {
  for (int peer = 0; peer < std::ssize(out); ++peer)
    bytes_sent_ += peer == rank_ ? 0 : std::ssize(out[peer]);
  if (wires_) return wires_->exchange(out, in);

  std::unique_lock lock(connections_->mutex);
  const std::shared_ptr<gloo::Context> context = connections_->context;
  if (!context) throw PeerLost(connections_->loss);
  lock.unlock();

  // A rank that has lost another closes its own connections too. So this one hears out all the
  // others, and the cause is among those that it names.
  std::vector<int> lost;
  bool is_late = false;
  const auto for_each_peer = [&](const auto& step) {
    for (std::size_t peer = 0; peer < job_ranks_.size(); ++peer) {
      if (std::cmp_equal(peer, rank_) || std::ranges::count(lost, job_ranks_[peer]) > 0) continue;
      try {
        step(peer);
      } catch (const std::exception&) {
        if (lost.empty()) is_late = Clock::now() >= deadline;
        deadline = std::min(deadline, Clock::now() + 200ms);
        lost.push_back(job_ranks_[peer]);
      }
    }
  };
  // Gloo's timeouts are for one wait, and 0 is not "never".
  const auto time_left = [&] { return std::max(1ms, time_until(deadline)); };
  const std::uint64_t slot = std::uint64_t{channel_} << 32 | round_++;
  std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> receives(in.size());
  std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> sends(out.size());
  for_each_peer([&](std::size_t peer) {
    if (!in[peer].empty()) {
      receives[peer] = context->createUnboundBuffer(in[peer].data(), in[peer].size());
      receives[peer]->recv(job_ranks_[peer], slot);
    }
    if (!out[peer].empty()) {
      sends[peer] =
          context->createUnboundBuffer(const_cast<std::byte*>(out[peer].data()), out[peer].size());
      sends[peer]->send(job_ranks_[peer], slot);
    }
  });
  for_each_peer([&](std::size_t peer) {
    if (receives[peer]) receives[peer]->waitRecv(time_left());
  });
  for_each_peer([&](std::size_t peer) {
    if (sends[peer]) sends[peer]->waitSend(time_left());
  });
  if (lost.empty()) return;

  std::string loss = is_late ? fmt::format("rank {} did not answer within {} s", lost.front(),
                                           seconds_in(timeout_))
                             : fmt::format("rank {} is gone: its connection closed", lost.front());
  for (const int other : std::span(lost).subspan(1))
    loss += fmt::format("; no answer from rank {} either", other);
  if (is_late) loss += "; if it is only slow, raise WEFT_TIMEOUT";
  // One group's timeout closes the connections under the others, so its account comes first.
  if (!is_late) std::this_thread::sleep_for(20ms);
  lock.lock();
  if (std::exchange(connections_->context, nullptr)) connections_->loss = loss;
  throw PeerLost(connections_->loss);
}

}  // namespace weft::dist
