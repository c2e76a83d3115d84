// The emulated device's memory. Callers hold the machine's mutex.
#pragma once

#include <cstddef>

namespace weft::emulated {

/// 4 GiB, or fewer if WEFT_EMULATED_MEMORY gives them in MiB.
std::size_t total_memory();
std::size_t free_memory();

/// Filled with NaN, and fenced on both sides. Null if there is no room.
void* allocate_on_device(std::size_t bytes);
void free_on_device(void* block);

void* allocate_pinned(std::size_t bytes, bool is_mapped);
void require_pinned_memory(const void* start, std::size_t bytes, bool is_mapped = false);

/// Whether this is an address in the process that the current device could not follow. One in the
/// device's memory counts as an operand.
bool is_out_of_reach(const void* address);

/// The total size of the blocks that operands and kernels' arguments have pointed into since the
/// last call.
std::size_t take_operand_bytes();

/// The device's memory can be touched only while one of these lives.
class MemoryAccess {
 public:
  MemoryAccess();
  MemoryAccess(const MemoryAccess&) = delete;
  MemoryAccess& operator=(const MemoryAccess&) = delete;
  ~MemoryAccess();
};

}  // namespace weft::emulated
