#include <cub/device/device_radix_sort.cuh>

#include "tensor/cuda/kernels/radix_sort.h"

namespace weft::cuda {

void radix_sort(const Gpu& gpu, SortPairs& pairs, int bits) {
  const Index size = pairs.keys.size();
  if (size < 2 || bits == 0) return;
  const SortPairs spare(gpu, size);
  cub::DoubleBuffer<SortKey> keys(pairs.keys.data<SortKey>(), spare.keys.data<SortKey>());
  cub::DoubleBuffer<Index> values(pairs.values.data<Index>(), spare.values.data<Index>());
  std::size_t bytes = 0;
  const auto sort = [&](void* workspace) {
    check(cub::DeviceRadixSort::SortPairs(workspace, bytes, keys, values, size, 0, bits,
                                          gpu.stream()),
          "CUB's radix sort");
  };
  sort(nullptr);  // which only reports how large the workspace must be
  sort(Array::empty({std::max<std::size_t>(bytes, 1)}, DType::u8, gpu.device()).data());
  if (keys.selector == 1) pairs.keys = spare.keys;
  if (values.selector == 1) pairs.values = spare.values;
}

}  // namespace weft::cuda
