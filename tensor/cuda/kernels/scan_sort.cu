// Cumulative sums and sorting, along the middle of [outer, size, inner].
#include "tensor/cuda/kernels/column_reduce.cuh"
#include "tensor/cuda/kernels/radix_sort.h"

namespace weft::cuda {
namespace {

/// Each of a column's threads sums one range, adds up the ranges before it, and scans its own.
template <class T>
WEFT_KERNEL void running_sum_kernel(Tiling tiling, Middle middle, bool backwards, const T* x,
                                    T* out) {
  using Wide = formulas::Wide<T>;
  __shared__ std::array<Wide, block_size> ranges;
  const Index length = divide_up(tiling.rows, tiling.height);
  const Index begin = tiling.depth() * length;
  const int step = 1 << tiling.depth_shift;
  tiling.for_each_column([&](Index column, bool exists) {
    const Index end = exists ? std::min(begin + length, tiling.rows) : 0;
    const Index start = middle.start_of(column);
    const auto offset = [&](Index row) {
      return start + (backwards ? tiling.rows - 1 - row : row) * middle.inner;
    };
    Wide total = 0;
    for (Index row = begin; row < end; ++row) total += x[offset(row)];
    ranges[threadIdx.x] = total;
    __syncthreads();
    total = 0;
    for (int back = tiling.depth(); back > 0; --back) total += ranges[threadIdx.x - back * step];
    __syncthreads();  // before the next tile writes over them
    for (Index row = begin; row < end; ++row)
      out[offset(row)] = static_cast<T>(total += x[offset(row)]);
  });
}

/// A key of `8 * sizeof(T)` bits that sorts as `formulas::Order` does, when that is ascending.
template <class T>
__device__ SortKey key_of(T x) {
  constexpr SortKey sign = SortKey{1} << (8 * sizeof(T) - 1);
  if constexpr (std::is_integral_v<T>) {
    return std::is_signed_v<T> ? static_cast<SortKey>(x) ^ sign : static_cast<SortKey>(x);
  } else {
    if (formulas::is_nan(x)) return sign | (sign - 1);
    using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    const SortKey magnitude = std::bit_cast<Bits>(x) & (sign - 1);
    return x < 0 ? sign - magnitude : sign + magnitude;  // so that both zeros are equal
  }
}

/// An element's value is its column times the column's size, plus its index there.
template <class T>
WEFT_KERNEL void element_keys_kernel(Middle middle, Index elements, bool descending, const T* x,
                                     SortKey* keys, Index* values) {
  for (Index i = first_item(); i < elements; i += item_step()) {
    const SortKey key =
        key_of(x[middle.start_of(i / middle.size) + i % middle.size * middle.inner]);
    keys[i] = descending ? ~key : key;
    values[i] = i;
  }
}

WEFT_KERNEL void column_keys_kernel(Index size, Index elements, const Index* values,
                                    SortKey* keys) {
  for (Index i = first_item(); i < elements; i += item_step()) keys[i] = values[i] / size;
}

WEFT_KERNEL void sorted_indices_kernel(Middle middle, Index elements, const Index* values,
                                       Index* out) {
  for (Index i = first_item(); i < elements; i += item_step()) {
    const Index column = i / middle.size;
    const Index first = column * middle.size;
    out[middle.start_of(column) + (i - first) * middle.inner] = values[i] - first;
  }
}

}  // namespace

void CudaBackend::running_sum(const Array& x, bool backwards, const Array& out) {
  const Middle middle{x.shape()[1], x.shape()[2]};
  const Tiling tiling = Tiling::of(middle.size, x.size() / middle.size, middle.inner == 1);
  with_number_type(x.dtype(), [&]<class T>(T) {
    launch(gpu_, running_sum_kernel<T>, tiling.grid(gpu_, 0), tiling, middle, backwards,
           x.data<T>(), out.data<T>());
  });
}

/// All elements are sorted by value, and then stably by column. That keeps the whole GPU busy,
/// whether the columns are long or many.
void CudaBackend::argsort(const Array& x, formulas::Order order, const Array& out) {
  if (x.size() == 0) return;
  const Middle middle{x.shape()[1], x.shape()[2]};
  const Grid grid = grid_for(gpu_, x.size());
  SortPairs pairs(gpu_, x.size());
  with_number_type(x.dtype(), [&]<class T>(T) {
    launch(gpu_, element_keys_kernel<T>, grid, middle, x.size(), order.descending, x.data<T>(),
           pairs.keys.data<SortKey>(), pairs.values.data<Index>());
    radix_sort(gpu_, pairs, 8 * sizeof(T));
  });
  if (const SortKey last_column = x.size() / middle.size - 1; last_column > 0) {
    launch(gpu_, column_keys_kernel, grid, middle.size, x.size(), pairs.values.data<Index>(),
           pairs.keys.data<SortKey>());
    radix_sort(gpu_, pairs, static_cast<int>(std::bit_width(last_column)));
  }
  launch(gpu_, sorted_indices_kernel, grid, middle, x.size(), pairs.values.data<Index>(),
         out.data<Index>());
}

}  // namespace weft::cuda
