#include "dist/transport/shared_memory.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <fstream>
#include <random>

#include "dist/transport/peer_monitor.h"

namespace weft::dist {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t cache_line = 64;
constexpr std::size_t buffer_bytes = 1 << 20;

/// The bytes that have ever been written to a ring, or read from it. Only one rank raises it.
struct alignas(cache_line) Counter {
  std::atomic<std::uint64_t> bytes;
};
static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

struct Ring {
  Counter written;
  Counter read;
  std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }
};

/// Lets a rank sleep until another has changed one of its rings.
struct alignas(cache_line) Futex {
  std::atomic<std::uint32_t> is_armed;

  /// Returns at once if `wake` was called since it was armed.
  void sleep(std::chrono::nanoseconds longest) {
    const timespec timeout{0, longest.count()};
    syscall(SYS_futex, &is_armed, FUTEX_WAIT, 1, &timeout);
  }

  void wake() {
    if (is_armed != 0 && is_armed.exchange(0) != 0) syscall(SYS_futex, &is_armed, FUTEX_WAKE, 1);
  }
};

struct File {
  explicit File(int opened) : descriptor(opened) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor >= 0) close(descriptor);
  }

  int descriptor;
};

/// What rank 0 tells the others.
struct Offer {
  std::uint64_t machine;
  std::uint64_t nonce;  // in the file's name
  std::int32_t process;
  std::int32_t descriptor;  // negative if there is no file

  std::string name() const { return fmt::format("weft-{:016x}", nonce); }
};

std::string target_of(const std::string& link) {
  std::string target(64, '\0');
  target.resize(std::max<ssize_t>(readlink(link.c_str(), target.data(), target.size()), 0));
  return target;
}

/// Equal for processes of one user that have the same kernel, process ids and network.
std::uint64_t identity_of_machine() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return fingerprint(fmt::format("{} {} {} {}", boot, target_of("/proc/self/ns/pid"),
                                 target_of("/proc/self/ns/net"), geteuid()));
}

/// The pages are reserved now, since a lack of them later would be a signal. So would a size over
/// the process's limit.
bool reserve(const File& file, std::size_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur &&
         fchmod(file.descriptor, S_IRUSR | S_IWUSR) == 0 &&
         posix_fallocate(file.descriptor, 0, static_cast<off_t>(bytes)) == 0;
}

/// Null on failure. It opens nothing but the file that was offered.
std::byte* map(const Offer& offer, std::size_t bytes) {
  const std::string path = fmt::format("/proc/{}/fd/{}", offer.process, offer.descriptor);
  if (offer.machine != identity_of_machine() ||
      !target_of(path).starts_with("/memfd:" + offer.name()))
    return nullptr;
  const File file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor, 0);
  return mapping == MAP_FAILED ? nullptr : static_cast<std::byte*>(mapping);
}

/// Gives all the ranks rank 0's `value`.
void broadcast_value(Transport& group, auto& value, Clock::time_point deadline) {
  const std::span bytes = std::as_writable_bytes(std::span(&value, 1));
  Transport::Outgoing out(group.job_ranks.size());
  Transport::Incoming in(out.size());
  if (group.rank == 0) std::ranges::fill(out, bytes);
  in[0] = bytes;
  group.exchange(out, in, deadline);
}

bool is_true_on_all(Transport& group, bool own, Clock::time_point deadline) {
  std::vector<std::byte> votes(group.job_ranks.size(), static_cast<std::byte>(own));
  Transport::Outgoing out(votes.size());
  Transport::Incoming in(votes.size());
  out[0] = {votes.data(), 1};
  for (std::size_t rank = 1; group.rank == 0 && rank < in.size(); ++rank)
    in[rank] = {&votes[rank], 1};
  group.exchange(out, in, deadline);
  bool is_unanimous = std::ranges::count(votes, std::byte{0}) == 0;
  broadcast_value(group, is_unanimous, deadline);
  return is_unanimous;
}

}  // namespace

/// Each rank's region has its buffer, its futex, and the rings that it writes. All start as zeros.
struct SharedMemory::Layout {
  std::size_t ranks;
  std::byte* start = nullptr;
  std::size_t ring_capacity = std::bit_floor((1 << 20) / ranks);
  std::size_t ring_bytes = sizeof(Ring) + ring_capacity;
  std::size_t region_bytes = buffer_bytes + sizeof(Futex) + (ranks - 1) * ring_bytes;

  std::size_t bytes() const { return ranks * region_bytes; }
  std::byte* buffer(int rank) const { return start + rank * region_bytes; }
  Futex& futex(int rank) const { return *reinterpret_cast<Futex*>(buffer(rank) + buffer_bytes); }
  Ring& ring(int from, int to) const {
    std::byte* rings = buffer(from) + buffer_bytes + sizeof(Futex);
    return *reinterpret_cast<Ring*>(rings + (to < from ? to : to - 1) * ring_bytes);
  }
};

/// A message on its way into a ring or out of one. There it is its length and then its bytes, each
/// padded to a multiple of the length's size.
struct SharedMemory::Message {
  using Length = std::uint64_t;

  int peer;
  bool is_outgoing;
  std::span<std::byte> rest;
  bool has_begun = false;

  /// Copies the next piece, if the ring allows, and returns whether it did.
  bool advance(Ring& ring, std::size_t capacity) {
    Counter& own = is_outgoing ? ring.written : ring.read;
    const std::uint64_t position = own.bytes;
    const std::uint64_t limit =
        is_outgoing ? ring.read.bytes + capacity : ring.written.bytes.load();
    // Pieces are shorter than the ring, so that both ranks copy at once.
    const auto room =
        std::min<std::uint64_t>({limit - position, capacity - position % capacity, capacity / 4});
    if (room == 0) return false;
    std::size_t used = 0;
    const auto copy = [&](void* outside, std::size_t bytes) {
      std::byte* inside = ring.data() + position % capacity + used;
      is_outgoing ? std::memcpy(inside, outside, bytes) : std::memcpy(outside, inside, bytes);
      used += (bytes + sizeof(Length) - 1) / sizeof(Length) * sizeof(Length);
    };
    if (!std::exchange(has_begun, true)) {
      Length length = rest.size();
      copy(&length, sizeof length);
      if (length > rest.size()) throw PeerLost("a rank has sent too much");
      rest = rest.first(length);
    }
    const std::size_t bytes = std::min(rest.size(), room - used);
    copy(rest.data(), bytes);
    rest = rest.subspan(bytes);
    own.bytes = position + used;
    return true;
  }
};

std::unique_ptr<SharedMemory> SharedMemory::set_up(Transport& group, Clock::time_point deadline) {
  const std::size_t bytes = Layout{group.job_ranks.size()}.bytes();
  const bool is_wanted = env_text("WEFT_SHARED_MEMORY") != "0";
  std::random_device random;
  Offer offer{identity_of_machine(), std::uniform_int_distribution<std::uint64_t>()(random),
              getpid(), -1};
  const File file(group.rank == 0 ? memfd_create(offer.name().c_str(), MFD_CLOEXEC) : -1);
  offer.descriptor = file.descriptor;
  broadcast_value(group, offer, deadline);
  std::unique_ptr<SharedMemory> memory;
  if (std::byte* mapping = is_wanted ? map(offer, bytes) : nullptr)
    memory = std::make_unique<SharedMemory>(group, mapping);
  // A group that spans machines never takes the memory.
  if (!is_true_on_all(group, memory != nullptr, deadline)) return nullptr;
  bool is_reserved = group.rank == 0 && reserve(file, bytes);
  broadcast_value(group, is_reserved, deadline);
  return is_reserved ? std::move(memory) : nullptr;
}

SharedMemory::SharedMemory(const Transport& group, std::byte* mapping)
    : rank_(group.rank),
      job_ranks_(group.job_ranks),
      mapping_(mapping),
      // It is about what a sleep and a wake-up cost. With too few cores, the peer may need this
      // one.
      spin_time_(std::ssize(job_ranks_) <= sysconf(_SC_NPROCESSORS_ONLN) ? 50us : 0us) {}

SharedMemory::~SharedMemory() { munmap(mapping_, Layout{job_ranks_.size()}.bytes()); }

Transport::Incoming SharedMemory::buffers() const {
  const Layout layout{job_ranks_.size(), mapping_};
  Transport::Incoming all(layout.ranks);
  for (int rank = 0; rank < std::ssize(all); ++rank)
    all[rank] = {layout.buffer(rank), buffer_bytes};
  return all;
}

/// Moves a piece of each message, drops those that are complete, and returns whether any moved.
bool SharedMemory::advance(std::vector<Message>& messages) const {
  const Layout layout{job_ranks_.size(), mapping_};
  bool has_moved = false;
  for (Message& message : messages) {
    const int peer = message.peer;
    Ring& ring = message.is_outgoing ? layout.ring(rank_, peer) : layout.ring(peer, rank_);
    if (!message.advance(ring, layout.ring_capacity)) continue;
    has_moved = true;
    // The writer can be waiting only if the ring was full.
    if (message.is_outgoing || ring.written.bytes - ring.read.bytes >= layout.ring_capacity / 2)
      layout.futex(peer).wake();
  }
  std::erase_if(messages, [](const Message& message) { return message.rest.empty(); });
  return has_moved;
}

std::optional<Stall> SharedMemory::exchange(const Transport::Outgoing& out,
                                            const Transport::Incoming& in,
                                            Clock::time_point deadline,
                                            const PeerMonitor& monitor) {
  std::vector<Message> messages;
  for (int peer = 0; peer < std::ssize(job_ranks_); ++peer) {
    if (peer == rank_) continue;
    const std::span sent(const_cast<std::byte*>(out[peer].data()), out[peer].size());
    if (!sent.empty()) messages.push_back({peer, true, sent});
    if (!in[peer].empty()) messages.push_back({peer, false, in[peer]});
  }
  Futex& futex = Layout{job_ranks_.size(), mapping_}.futex(rank_);
  for (Clock::time_point last_move = Clock::now(); !messages.empty();) {
    if (advance(messages)) {
      last_move = Clock::now();
    } else if (const Clock::time_point now = Clock::now(); now - last_move >= spin_time_) {
      // The rings are read again after this, since a rank may have sent its message and then ended.
      std::optional<Stall> stall;
      if (now >= deadline) stall = {job_ranks_[messages.front().peer], true};
      for (const Message& message : messages) {
        if (monitor.is_lost(job_ranks_[message.peer])) stall = {job_ranks_[message.peer], false};
      }
      futex.is_armed = 1;
      if (!advance(messages)) {
        if (stall) return stall;
        futex.sleep(20ms);
      }
      futex.is_armed = 0;
    }
  }
  return std::nullopt;
}

}  // namespace weft::dist
