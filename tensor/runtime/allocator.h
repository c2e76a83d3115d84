#pragma once

#include <weft/tensor/device.h>

#include <functional>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace weft {

class Backend;

/// A caching allocator: it keeps freed blocks, so that a steady training step allocates nothing.
///
/// A freed block can be handed out again at once, even while kernels that use it are queued:
/// a backend runs its kernels in order, and a `Transfer` holds its arrays until the device waits
/// for it.
///
/// With `WEFT_MEMORY_CACHE=0` each block has its exact size and goes straight back to the system,
/// so that a memory checker sees every overrun.
class Allocator {
 public:
  /// `is_host` says that the blocks are ordinary memory, which AddressSanitizer can watch.
  Allocator(Backend& backend, bool is_host);

  void* allocate(std::int64_t bytes);
  void free(void* block, std::int64_t bytes);
  void release_cached();
  MemoryUse use();
  void reset_peak();
  /// The total bytes that the calling thread has allocated so far, on any device.
  WEFT_API static std::int64_t allocated_by_this_thread();

 private:
  std::int64_t capacity_for(std::int64_t bytes) const;
  void* allocate_new(std::int64_t capacity);
  void release_blocks();

  Backend& backend_;
  bool is_host_;
  bool is_caching_;
  std::mutex mutex_;
  std::unordered_map<std::int64_t, std::vector<void*>> cached_;  // by capacity
  MemoryUse use_;
  std::int64_t earlier_peak_ = 0;
};

Allocator& allocator(Device device);

/// Calls `body`, in which this thread's arrays on the GPU `device` come from `pool`.
void with_pool(Device device, Allocator& pool, const std::function<void()>& body);

}  // namespace weft
