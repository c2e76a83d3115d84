// Cumulative sums and sorting, along the middle of [outer, size, inner].
#include "tensor/cuda/kernels/column_reduce.cuh"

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

/// One round of a merge sort, which joins sorted runs of `run` elements in pairs. Each element
/// finds its new index by a binary search of the other run. A null `from` is the identity.
template <class T>
WEFT_KERNEL void merge_kernel(Middle middle, Index elements, Index run,
                              formulas::Order comes_before, const T* x, const Index* from,
                              Index* to) {
  for (Index element = first_item(); element < elements; element += item_step()) {
    const Index index = element / middle.inner % middle.size;
    const Index start = element - index * middle.inner;
    const auto source = [&](Index at) {
      return from != nullptr ? from[start + at * middle.inner] : at;
    };
    const auto value = [&](Index at) { return x[start + source(at) * middle.inner]; };

    const Index pair = index / (2 * run) * (2 * run);
    const bool is_left = index < pair + run;
    const Index other = is_left ? std::min(pair + run, middle.size) : pair;
    const T own = value(index);
    Index low = other;
    for (Index high = std::min(other + run, middle.size); low < high;) {
      const Index half = (low + high) / 2;
      // Of equal elements, the left run's go first.
      if (is_left ? comes_before(value(half), own) : !comes_before(own, value(half))) {
        low = half + 1;
      } else {
        high = half;
      }
    }
    to[start + (index - (is_left ? 0 : run) + low - other) * middle.inner] = source(index);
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

void CudaBackend::argsort(const Array& x, formulas::Order order, const Array& out) {
  const Middle middle{x.shape()[1], x.shape()[2]};
  // The rounds alternate between two arrays, and the last must end in `out`.
  const std::array indices{out, Array::empty_like(out)};
  const int rounds =
      std::max(1, static_cast<int>(std::bit_width(static_cast<std::uint64_t>(middle.size - 1))));
  const Index* from = nullptr;
  for (int round = 0; round < rounds; ++round) {
    auto* to = indices[(rounds - 1 - round) % 2].data<Index>();
    with_number_type(x.dtype(), [&]<class T>(T) {
      launch(gpu_, merge_kernel<T>, grid_for(gpu_, x.size()), middle, x.size(), Index{1} << round,
             order, x.data<T>(), from, to);
    });
    from = to;
  }
}

}  // namespace weft::cuda
