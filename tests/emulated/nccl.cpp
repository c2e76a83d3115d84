// Stand-ins for the calls that weft makes to NCCL, in its non-blocking mode. The ranks are real
// processes, which send each other their data as temporary files.
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <thread>
#include <utility>

#include "tests/emulated/machine.h"
#include "tests/emulated/streams.h"

using namespace weft::emulated;
namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

namespace {

/// Numbered messages from each rank to all.
class Mail {
 public:
  Mail(fs::path stem, int rank, int size) : stem_(std::move(stem)), rank_(rank), size_(size) {}

  int rank() const { return rank_; }
  int size() const { return size_; }

  void send(int number, const std::string& message) const {
    for (int to = 0; to < size_; ++to) send_to(to, number, message);
  }

  /// Messages between two ranks are numbered from -1 down.
  void send_to(int to, int number, const std::string& message) const {
    const fs::path path = path_of(number, rank_, to);
    const fs::path draft = fs::path(path) += ".draft";
    if (!(std::ofstream(draft, std::ios::binary) << message).flush())
      crash("cannot write " + draft.string());
    fs::rename(draft, path);
  }

  bool has_arrived(int from, int number) const {
    return access(path_of(number, from, rank_).c_str(), F_OK) == 0;
  }

  std::string receive_from(int from, int number) const {
    const fs::path path = path_of(number, from, rank_);
    std::string message(fs::file_size(path), '\0');
    std::ifstream(path, std::ios::binary).read(message.data(), std::ssize(message));
    fs::remove(path);
    return message;
  }

  int arrived(int number) const {
    int count = 0;
    for (int from = 0; from < size_; ++from) count += has_arrived(from, number) ? 1 : 0;
    return count;
  }

  /// Once all have arrived.
  std::vector<std::string> receive(int number) const {
    std::vector<std::string> messages(size_);
    for (int from = 0; from < size_; ++from) messages[from] = receive_from(from, number);
    return messages;
  }

 private:
  fs::path path_of(int number, int from, int to) const {
    return fs::path(stem_) +=
           "." + std::to_string(number) + "." + std::to_string(from) + "." + std::to_string(to);
  }

  fs::path stem_;
  int rank_;
  int size_;
};

std::size_t size_of(ncclDataType_t type) {
  if (type == ncclBfloat16) return 2;
  require(type == ncclFloat32 || type == ncclFloat64 || type == ncclInt64 || type == ncclUint8,
          "the type is not emulated");
  return type == ncclUint8 ? 1 : type == ncclFloat32 ? 4 : 8;
}

template <class T>
void add_to(std::string& total, const std::string& term) {
  for (std::size_t at = 0; at < total.size(); at += sizeof(T)) {
    std::array<T, 2> both{};
    std::memcpy(both.data(), &total[at], sizeof(T));
    std::memcpy(&both[1], &term[at], sizeof(T));
    both[0] += both[1];
    std::memcpy(&total[at], both.data(), sizeof(T));
  }
}

/// Every collective joins or sums what the ranks send, and a rank keeps one stretch of that.
struct Collective {
  std::string signature;  // what must be the same on every rank
  ncclDataType_t type;
  bool sums;
  const char* from;
  std::size_t sent;
  char* to;
  std::size_t kept;
  std::size_t kept_from;
  cudaStream_t stream;
  std::optional<int> peer = {};  // of a send or a receive

  std::string message() const {
    return signature + '\n' + (sent > 0 ? std::string(from, sent) : "");
  }

  void deliver(const std::vector<std::string>& messages) const {
    std::string result;
    for (const std::string& message : messages) {
      if (!message.starts_with(signature + '\n'))
        crash(signature + " meets " + message.substr(0, message.find('\n')));
      const std::string data = message.substr(signature.size() + 1);
      if (!sums || result.empty()) {
        result += data;
      } else if (type == ncclBfloat16) {
        crash("sums in bf16 are not emulated");
      } else if (type == ncclFloat32 || type == ncclFloat64) {
        type == ncclFloat32 ? add_to<float>(result, data) : add_to<double>(result, data);
      } else {
        type == ncclInt64 ? add_to<std::uint64_t>(result, data)
                          : add_to<std::uint8_t>(result, data);
      }
    }
    std::copy_n(result.data() + kept_from, kept, to);
  }
};

struct Queued {
  int number;
  Mark mark;
  Clock::time_point since = Clock::now();
};

struct State {
  Mail mail;
  int device;
  bool has_joined = false;
  bool is_finalized = false;
  bool is_aborted = false;
  int polls_until_queued = 0;
  std::vector<Collective> called = {};  // and not yet in their stream
  std::deque<Queued> queued = {};       // and not yet finished
  int last_number = 0;
  std::map<int, int> last_sent = {};
  std::map<int, int> last_received = {};
  std::set<std::string> connected = {};  // the calls that have been made
};

std::atomic<bool> hangs = false;
std::atomic<bool> reports_hang = false;
thread_local int group_depth = 0;
thread_local std::set<State*> in_group;

void queue_with_peer(const std::shared_ptr<State>& state, const Collective& transfer) {
  const int peer = *transfer.peer;
  const int number = --(transfer.sent > 0 ? state->last_sent : state->last_received)[peer];
  const auto begin = [=] {
    if (transfer.sent > 0 && !state->is_aborted && !hangs)
      state->mail.send_to(peer, number, transfer.message());
  };
  const auto finish = [=] {
    if (transfer.sent > 0 || state->is_aborted) return true;
    if (!state->mail.has_arrived(peer, number)) return false;
    transfer.deliver({state->mail.receive_from(peer, number)});
    return true;
  };
  state->queued.push_back({number, add_work(transfer.stream, {.begin = begin, .finish = finish})});
}

/// The input is read at the start and again at the end, and must not have changed.
void queue(const std::shared_ptr<State>& state, const Collective& collective) {
  const int number = ++state->last_number;
  const Mark previous = state->queued.empty() ? Mark{} : state->queued.back().mark;
  const auto begin = [=] {
    if (!is_reached(previous)) crash(collective.signature + " overtakes the collective before it");
    if (!state->is_aborted && !hangs) state->mail.send(number, collective.message());
  };
  const auto finish = [=] {
    if (state->is_aborted) {
      std::fill_n(collective.to, collective.kept, static_cast<char>(0xFF));  // NaN
      return true;
    }
    if (state->mail.arrived(number) < state->mail.size()) return false;
    const std::vector<std::string> messages = state->mail.receive(number);
    if (messages[state->mail.rank()] != collective.message())
      crash("the input of " + collective.signature + " was written while it ran");
    collective.deliver(messages);
    return true;
  };
  ++tally().collectives;
  state->queued.push_back(
      {number, add_work(collective.stream, {.begin = begin, .finish = finish})});
}

/// A GPU needs no waiting host to go on. So a collective also runs when another rank has begun it,
/// or else after half a second.
void serve_other_ranks(const std::shared_ptr<State>& state) {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    const std::lock_guard lock(machine_mutex());
    if (state->is_aborted) return;
    auto& queued = state->queued;
    while (!queued.empty() && is_reached(queued.front().mark)) queued.pop_front();
    for (const auto& [number, mark, since] : queued) {
      const bool is_due = number < 0 || state->mail.arrived(number) > 0 ||
                          Clock::now() - since > std::chrono::milliseconds(500);
      if (!is_due || !advance(mark)) break;
    }
  }
}

ncclResult_t end_group() {
  for (State* state : in_group) state->polls_until_queued = 2;
  return std::exchange(in_group, {}).empty() ? ncclSuccess : ncclInProgress;
}

}  // namespace

struct ncclComm {
  std::shared_ptr<State> state;
};

namespace {

/// `sent` and `kept` are in multiples of `count` elements, and `kept_from` is where this rank's
/// stretch starts in the result.
struct Shares {
  int sent;
  int kept;
  int kept_from = 0;
  bool is_with_peer = false;
};

ncclResult_t call(const char* name, const void* from, void* to, size_t count, ncclDataType_t type,
                  std::optional<ncclRedOp_t> op, int root, ncclComm_t comm, cudaStream_t stream,
                  Shares shares) {
  return answer(name, ncclInvalidArgument, [&] {
    State& state = *comm->state;
    require(state.has_joined && state.polls_until_queued == 0,
            "the communicator's last call is still in progress");
    require(!state.is_finalized, "the communicator is finalized");
    require(!state.connected.insert(name).second || has_room_for_library(),
            "the device has no memory for this call's connections");
    require(state.device == current_device(), "the communicator is not the current device's");
    require(op.value_or(ncclSum) == ncclSum, "only sums are emulated");
    require(root >= 0 && root < state.mail.size(), "the root is no rank");
    require_stream(stream);
    const std::size_t bytes = count * size_of(type);
    require(!shares.is_with_peer || group_depth > 0,
            "only sends and receives in a group are emulated");
    const std::string sizes =
        "(" + std::to_string(count) + " of type " + std::to_string(type) + ")";
    const Collective c{shares.is_with_peer ? "a transfer" + sizes
                                           : name + sizes + " with root " + std::to_string(root),
                       type,
                       op.has_value(),
                       static_cast<const char*>(from),
                       shares.sent * bytes,
                       static_cast<char*>(to),
                       shares.kept * bytes,
                       shares.kept_from * bytes,
                       stream,
                       shares.is_with_peer ? std::optional(root) : std::nullopt};
    if (c.sent > 0) require_device_memory(from, c.sent, size_of(type));
    if (c.kept > 0) require_device_memory(to, c.kept, size_of(type));
    const std::size_t own = state.mail.rank() * bytes;
    const bool is_in_place =
        c.from + (c.sent > c.kept ? own : 0) == c.to + (c.kept > c.sent ? own : 0);
    require(c.sent == 0 || c.kept == 0 || is_in_place || c.from + c.sent <= c.to ||
                c.to + c.kept <= c.from,
            "the buffers overlap, and not in place");
    if (count == 0) return ncclSuccess;
    state.called.push_back(c);
    in_group.insert(&state);
    return group_depth > 0 ? ncclSuccess : end_group();
  });
}

}  // namespace

void weft::emulated::hang_collectives(bool is_reported) {
  hangs = true;
  reports_hang = is_reported;
}

// Communicators.

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "a remote error" : "the emulated device refused the call";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  // A real one is binary too, so nothing may stop at a zero.
  std::snprintf(id->internal + 1, sizeof id->internal - 1, "nccl-%d-%u", getpid(),
                std::random_device()());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return answer(__func__, ncclInvalidArgument, [&] {
    const char* host = std::getenv("NCCL_HOSTID");
    require(std::string_view(id.internal + 1).starts_with("nccl-"),
            "the id is not from ncclGetUniqueId");
    require(rank >= 0 && rank < size, "the rank is out of range");
    require(config != nullptr && config->magic == 0xcafebeef,
            "the configuration is not from NCCL_CONFIG_INITIALIZER");
    require(config->blocking == 0, "only non-blocking communicators are emulated");
    require(has_room_for_library(), "the device is out of memory");
    const auto state = std::make_shared<State>(
        State{{fs::temp_directory_path() / (id.internal + 1), rank, size}, current_device()});
    state->mail.send(
        0, std::to_string(current_device()) + " of host " + (host == nullptr ? "" : host));
    std::thread(serve_other_ranks, state).detach();
    *comm = new ncclComm{state};
    return ncclInProgress;
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* result) {
  return answer(__func__, ncclInvalidUsage, [&] {
    State& state = *comm->state;
    if (!state.has_joined && state.mail.arrived(0) == state.mail.size()) {
      const std::vector<std::string> devices = state.mail.receive(0);
      require(std::set(devices.begin(), devices.end()).size() == devices.size(),
              "two ranks are on one device");
      state.has_joined = true;
    }
    if (reports_hang && !state.queued.empty() && state.polls_until_queued == 0) {
      *result = ncclRemoteError;
      return ncclSuccess;
    }
    if (state.polls_until_queued > 0 && --state.polls_until_queued == 0) {
      // A group's transfers run side by side, so no receive may hold back a send.
      std::ranges::stable_partition(state.called,
                                    [](const Collective& c) { return !c.peer || c.sent > 0; });
      for (const Collective& collective : std::exchange(state.called, {}))
        (collective.peer ? queue_with_peer : queue)(comm->state, collective);
    }
    *result = state.has_joined && state.polls_until_queued == 0 ? ncclSuccess : ncclInProgress;
    return ncclSuccess;
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return answer(__func__, ncclInvalidArgument, [&] {
    if (is_unloading()) crash("ncclCommFinalize is called after the runtime has unloaded");
    State& state = *comm->state;
    require(state.has_joined && state.polls_until_queued == 0 && !state.is_finalized,
            "the communicator is busy, or finalized");
    if (!state.queued.empty()) wait_for(state.queued.back().mark);
    state.is_finalized = true;
    state.polls_until_queued = 2;
    return ncclInProgress;
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return answer(__func__, ncclInvalidArgument, [&] {
    if (is_unloading()) crash("ncclCommAbort is called after the runtime has unloaded");
    if (comm == nullptr) return ncclSuccess;
    comm->state->is_aborted = true;
    if (!comm->state->queued.empty())
      advance(comm->state->queued.back().mark);  // it waits for its kernels
    delete comm;
    return ncclSuccess;
  });
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return answer(__func__, ncclInvalidUsage, [&] {
    require(group_depth > 0, "no group is open");
    return --group_depth > 0 ? ncclSuccess : end_group();
  });
}

// Collectives.

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return call(__func__, from, to, count, type, op, 0, comm, stream, {1, 1});
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return call(__func__, from, to, count, type, op, root, comm, stream,
              {1, comm->state->mail.rank() == root ? 1 : 0});
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  const Mail& mail = comm->state->mail;
  return call(__func__, from, to, count, type, op, 0, comm, stream, {mail.size(), 1, mail.rank()});
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return call(__func__, from, to, count, type, {}, root, comm, stream,
              {comm->state->mail.rank() == root ? 1 : 0, 1});
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return call(__func__, from, nullptr, count, type, {}, peer, comm, stream, {1, 0, 0, true});
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return call(__func__, nullptr, to, count, type, {}, peer, comm, stream, {0, 1, 0, true});
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return call(__func__, from, to, count, type, {}, 0, comm, stream, {1, comm->state->mail.size()});
}
