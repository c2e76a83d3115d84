#include <weft/tensor/device.h>

#include <atomic>
#include <ostream>

#include "tensor/allocator.h"
#include "tensor/backend.h"

namespace weft {
namespace {

std::atomic<bool> allows_tf32 = false;

}  // namespace

std::string to_string(Device device) {
  return device.is_cpu() ? "cpu" : "cuda:" + std::to_string(device.index());
}

std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }

std::string describe(Device device) { return backend(device).describe(); }

void set_tf32(bool allowed) { allows_tf32 = allowed; }

bool tf32() { return allows_tf32; }

MemoryUse memory_use(Device device) { return allocator(device).use(); }

void reset_peak_memory(Device device) { allocator(device).reset_peak(); }

void release_cached_memory(Device device) { allocator(device).release_cached(); }

}  // namespace weft
