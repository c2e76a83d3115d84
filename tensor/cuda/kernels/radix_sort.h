// CUB's radix sort. It is slow to compile, so it has a file of its own, and one type of key.
#pragma once

#include "tensor/array.h"
#include "tensor/cuda/gpu.h"

namespace weft::cuda {

using SortKey = std::uint64_t;

/// Keys and their values, as two i64 arrays that start uninitialised.
struct SortPairs {
  SortPairs(const Gpu& gpu, Index size)
      : keys(Array::empty({size}, DType::i64, gpu.device())), values(Array::empty_like(keys)) {}

  Array keys;
  Array values;
};

/// A stable, ascending sort by the lowest `bits` of the keys, which are read as `SortKey`. The
/// arrays may be replaced by others.
void radix_sort(const Gpu& gpu, SortPairs& pairs, int bits);

}  // namespace weft::cuda
