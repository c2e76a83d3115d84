#include "tests/emulated/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <span>
#include <utility>

#include "tensor/runtime/poison.h"
#include "tests/emulated/machine.h"

namespace weft::emulated {
namespace {

constexpr std::size_t fence = 256;
constexpr std::size_t most_filled =
    64 << 20;  // so that a test can have a huge block, and touch little of it
constexpr std::byte not_a_number{0xFF};  // in every floating-point type

std::size_t memory_bytes() { return std::size_t{is_dry() ? 256U : 4U} << 30; }

struct Block {
  std::size_t bytes;
  int device;
  bool is_mapped;
};
using Blocks = std::map<const std::byte*, Block>;

/// All the devices' blocks lie in one mapping, so that one call can lock the host out of them.
struct Memory {
  std::byte* base = static_cast<std::byte*>(
      mmap(nullptr, memory_bytes(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::size_t used = fence;
  std::size_t allocated = 0;
  int accesses = 0;
  Blocks live;
  Blocks pinned;
  std::map<const Block*, std::size_t> operands;         // and their sizes
  std::map<std::size_t, std::deque<std::byte*>> freed;  // by the room that they took

  Memory() { madvise(base, memory_bytes(), MADV_HUGEPAGE); }
  void protect(int rights) const { mprotect(base, memory_bytes(), rights); }
};

Memory& memory() {
  static auto* const only = new Memory;
  return *only;
}

std::size_t room_for(std::size_t bytes) { return (bytes + 2 * fence - 1) / fence * fence; }

const Block* block_with(const Blocks& blocks, const void* start, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(start);
  auto found = blocks.upper_bound(first);
  if (found == blocks.begin()) return nullptr;
  --found;
  return static_cast<std::size_t>(first - found->first) + bytes <= found->second.bytes
             ? &found->second
             : nullptr;
}

}  // namespace

bool is_dry() {
  static const bool is_set = std::getenv("WEFT_EMULATED_DRY") != nullptr;
  return is_set;
}

MemoryAccess::MemoryAccess() {
  if (memory().accesses++ == 0 && !is_dry()) memory().protect(PROT_READ | PROT_WRITE);
}

MemoryAccess::~MemoryAccess() {
  if (--memory().accesses == 0) memory().protect(PROT_NONE);
}

std::size_t total_memory() {
  const char* text = std::getenv("WEFT_EMULATED_MEMORY");
  return text == nullptr ? memory_bytes() : std::stoull(text) << 20;
}

std::size_t free_memory() { return total_memory() - memory().allocated; }

bool has_room_for_library() { return free_memory() >= 16 << 20; }

void* allocate_on_device(std::size_t bytes) {
  if (bytes > free_memory()) return nullptr;
  Memory& all = memory();
  const std::size_t room = room_for(bytes);
  std::deque<std::byte*>& freed = all.freed[room];
  if (freed.empty()) {
    if (room > memory_bytes() - all.used) return nullptr;
    freed.push_back(all.base + all.used);
    all.used += room;
  }
  std::byte* block = freed.front();
  freed.pop_front();
  all.allocated += bytes;
  all.live[block] = {bytes, current_device(), false};
  if (is_dry()) return block;
  const MemoryAccess access;
  ASAN_UNPOISON_MEMORY_REGION(block, room);
  std::fill_n(block, std::min(bytes, most_filled), not_a_number);
  std::fill(block + bytes, block + room, not_a_number);
  ASAN_POISON_MEMORY_REGION(block + bytes, room - bytes);
  return block;
}

void free_on_device(void* block) {
  auto* start = static_cast<std::byte*>(block);
  const auto found = memory().live.find(start);
  require(found != memory().live.end(), "the pointer is not that of a live allocation");
  const std::size_t bytes = found->second.bytes;
  memory().freed[room_for(bytes)].push_back(start);
  memory().allocated -= bytes;
  memory().live.erase(found);
  if (is_dry()) return;
  const std::span behind(start + bytes, start + room_for(bytes));
  const MemoryAccess access;
  ASAN_UNPOISON_MEMORY_REGION(behind.data(), behind.size());
  if (std::count(behind.begin(), behind.end(), not_a_number) != std::ssize(behind)) {
    crash("something wrote beyond the end of a block of " + std::to_string(bytes) + " bytes");
  }
  ASAN_POISON_MEMORY_REGION(start, room_for(bytes));
}

void require_device_memory(const void* start, std::size_t bytes, std::size_t alignment,
                           bool is_operand) {
  const Block* block = block_with(memory().live, start, bytes);
  require(block != nullptr, "an array is on the host, or runs beyond its allocation");
  require(block->device == current_device(), "an array is on another device than the current one");
  require(reinterpret_cast<std::uintptr_t>(start) % alignment == 0, "a pointer is misaligned");
  if (is_operand) memory().operands[block] = block->bytes;
}

std::size_t take_operand_bytes() {
  std::size_t total = 0;
  for (const auto& [block, bytes] : std::exchange(memory().operands, {})) total += bytes;
  return total;
}

void* allocate_pinned(std::size_t bytes, bool is_mapped) {
  auto* block = new (std::align_val_t{fence}) std::byte[bytes];
  std::fill_n(block, bytes, not_a_number);
  memory().pinned[block] = {bytes, current_device(), is_mapped};
  return block;
}

void require_pinned_memory(const void* start, std::size_t bytes, bool is_mapped) {
  const Block* block = block_with(memory().pinned, start, bytes);
  require(block != nullptr, "the host's side is not within pinned memory, so the call would block");
  require(block->is_mapped || !is_mapped, "the memory was allocated without cudaHostAllocMapped");
}

bool is_out_of_reach(const void* address) {
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  // Stacks and heaps lie high. Anything else is most likely sizes or a float.
  if (number >> 45 == 0 || number >> 48 != 0) return false;
  if (const Block* block = block_with(memory().live, address, 0)) {
    memory().operands[block] = block->bytes;
    return block->device != current_device();
  }
  if (const Block* block = block_with(memory().pinned, address, 0)) return !block->is_mapped;
  // msync fails where nothing is mapped.
  const auto* page = static_cast<const std::byte*>(address) - number % sysconf(_SC_PAGESIZE);
  return msync(const_cast<std::byte*>(page), 1, MS_ASYNC) == 0;
}

}  // namespace weft::emulated
