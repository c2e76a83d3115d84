#include <weft/tensor/device.h>

#include <ostream>

#include "tensor/allocator.h"
#include "tensor/backend.h"

namespace weft {

std::string to_string(Device device) {
  return device.is_cpu() ? "cpu" : "cuda:" + std::to_string(device.index());
}

std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }

std::string describe(Device device) { return backend(device).describe(); }

MemoryUse memory_use(Device device) { return allocator(device).use(); }

void release_cached_memory(Device device) { allocator(device).release_cached(); }

}  // namespace weft
