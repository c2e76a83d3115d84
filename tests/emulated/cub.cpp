// A stand-in for CUB's radix sort, written from its documentation. The sort is stable and reads
// only the given bits. It may end in either buffer, and may spoil the other one and the workspace.
#include <algorithm>
#include <cub/device/device_radix_sort.cuh>
#include <set>
#include <vector>

#include "tests/emulated/machine.h"

using namespace weft::emulated;

namespace {

/// One pass, by `bits` bits from `first_bit` on.
void sort_by_digit(std::int64_t count, int first_bit, int bits, std::uint64_t* keys,
                   std::int64_t* values, std::uint64_t* sorted_keys, std::int64_t* sorted_values) {
  const auto digit = [&](std::int64_t i) { return keys[i] >> first_bit & ((1U << bits) - 1); };
  std::vector<std::int64_t> next((1U << bits) + 1);
  for (std::int64_t i = 0; i < count; ++i) ++next[digit(i) + 1];
  for (std::size_t bin = 1; bin < next.size(); ++bin) next[bin] += next[bin - 1];
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t to = next[digit(i)]++;
    sorted_keys[to] = keys[i];
    sorted_values[to] = values[i];
  }
  std::fill_n(keys, count, ~std::uint64_t{0});
  std::fill_n(values, count, -1);
}

}  // namespace

cudaError_t cub::DeviceRadixSort::SortPairs(void* workspace, std::size_t& workspace_bytes,
                                            DoubleBuffer<std::uint64_t>& keys,
                                            DoubleBuffer<std::int64_t>& values, std::int64_t count,
                                            int begin_bit, int end_bit, cudaStream_t stream) {
  return answer("cub::DeviceRadixSort::SortPairs", cudaErrorInvalidValue, [&] {
    require(count >= 0, "the count is negative");
    require(0 <= begin_bit && begin_bit <= end_bit && end_bit <= 64, "the key has no such bits");
    const std::size_t needed = 1000 + count / 4;
    if (workspace == nullptr) {
      workspace_bytes = needed;
      return cudaSuccess;
    }
    require(workspace_bytes >= needed, "the workspace is too small");
    require_device_memory(workspace, workspace_bytes, 1);
    const std::set<const void*> buffers{keys.d_buffers[0], keys.d_buffers[1], values.d_buffers[0],
                                        values.d_buffers[1]};
    require(buffers.size() == 4, "it cannot sort in place");
    for (const void* buffer : buffers) require_device_memory(buffer, 8 * count, 8);

    enqueue(stream, [=] { std::fill_n(static_cast<char*>(workspace), needed, -1); });
    for (int bit = begin_bit; bit < end_bit; bit += 8, keys.selector ^= 1, values.selector ^= 1) {
      enqueue(stream, [=] {
        sort_by_digit(count, bit, std::min(8, end_bit - bit), keys.d_buffers[keys.selector],
                      values.d_buffers[values.selector], keys.d_buffers[keys.selector ^ 1],
                      values.d_buffers[values.selector ^ 1]);
      });
    }
    return cudaSuccess;
  });
}
