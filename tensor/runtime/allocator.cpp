#include "tensor/runtime/allocator.h"

#include <malloc.h>

#include <bit>
#include <cstdlib>

#include "tensor/backend.h"
#include "tensor/fail.h"
#include "tensor/runtime/poison.h"

namespace weft {

namespace {
thread_local std::int64_t allocated = 0;
}  // namespace

Allocator::Allocator(Backend& backend, bool is_host) : backend_(backend), is_host_(is_host) {
  const char* setting = std::getenv("WEFT_MEMORY_CACHE");
  is_caching_ = setting == nullptr || std::string_view(setting) != "0";
}

/// Rounds up to one of eight sizes between powers of two, so that similar sizes share blocks.
std::int64_t Allocator::capacity_for(std::int64_t bytes) const {
  if (!is_caching_) return bytes;
  const auto size = static_cast<std::uint64_t>(bytes);
  const std::uint64_t step = std::max<std::uint64_t>(64, std::bit_floor(size) / 8);
  return static_cast<std::int64_t>((size + step - 1) / step * step);
}

std::int64_t Allocator::allocated_by_this_thread() { return allocated; }

void* Allocator::allocate(std::int64_t bytes) {
  const std::int64_t capacity = capacity_for(bytes);
  allocated += capacity;
  const std::lock_guard lock(mutex_);
  void* block = nullptr;
  if (std::vector<void*>& blocks = cached_[capacity]; blocks.empty()) {
    block = allocate_new(capacity);
  } else {
    block = blocks.back();  // the last one freed is the likeliest to be in the CPU's cache
    blocks.pop_back();
    use_.cached -= capacity;
  }
  use_.in_use += capacity;
  use_.peak = std::max(use_.peak, use_.in_use);
  if (is_host_) {
    ASAN_POISON_MEMORY_REGION(block, capacity);
    ASAN_UNPOISON_MEMORY_REGION(block, bytes);
  }
  return block;
}

void* Allocator::allocate_new(std::int64_t capacity) {
  // Sizes that are never requested again would otherwise accumulate without bound.
  constexpr std::int64_t slack = 64 << 20;
  if (use_.cached > 2 * std::max(use_.peak, earlier_peak_) + slack) release_blocks();

  constexpr std::int64_t beyond_any_machine = std::int64_t{1} << 46;
  const bool possible = capacity > 0 && capacity < beyond_any_machine;
  void* block = possible ? backend_.allocate(capacity) : nullptr;
  if (possible && block == nullptr) {
    release_blocks();
    block = backend_.allocate(capacity);
  }
  if (block == nullptr) {
    fail("out of memory: asked for {} bytes, with {} in use", static_cast<std::uint64_t>(capacity),
         use_.in_use);
  }
  ++use_.allocations;
  return block;
}

void Allocator::free(void* block, std::int64_t bytes) {
  const std::int64_t capacity = capacity_for(bytes);
  if (is_host_) ASAN_POISON_MEMORY_REGION(block, capacity);
  const std::lock_guard lock(mutex_);
  cached_[capacity].push_back(block);
  use_.in_use -= capacity;
  use_.cached += capacity;
  if (!is_caching_) release_blocks();
}

void Allocator::release_cached() {
  const std::lock_guard lock(mutex_);
  release_blocks();
}

void Allocator::release_blocks() {
  for (auto& [capacity, blocks] : cached_) {
    for (void* block : blocks) backend_.release(block);
    blocks.clear();
  }
  use_.cached = 0;
#ifdef __GLIBC__
  if (is_host_) malloc_trim(0);  // or glibc would keep the pages of blocks up to 32 MiB
#endif
}

void Allocator::reset_peak() {
  const std::lock_guard lock(mutex_);
  earlier_peak_ = std::max(earlier_peak_, use_.peak);
  use_.peak = use_.in_use;
}

MemoryUse Allocator::use() {
  const std::lock_guard lock(mutex_);
  return use_;
}

}  // namespace weft
