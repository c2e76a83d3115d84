// Batch normalisation on [rows, channels]. A thread keeps to one pack of channels, so that it
// computes their scale and shift once and holds them in registers.
#include "tensor/cuda/kernels/column_reduce.cuh"

namespace weft::cuda {
namespace {

using formulas::Channels;
using formulas::Normalizer;

/// Two sums for each channel of a pack: in f64, or in f32 for bf16.
template <class Stored, int Width>
struct TwoSums {
  using Sum = std::conditional_t<std::is_same_v<Stored, BFloat16>, float, double>;

  struct Total {
    Pack<Sum, Width> first;
    Pack<Sum, Width> second;
  };

  __device__ static Total start() { return {}; }

  __device__ static Total merge(Total a, const Total& b) {
    for (int lane = 0; lane < Width; ++lane) {
      a.first[lane] += b.first[lane];
      a.second[lane] += b.second[lane];
    }
    return a;
  }
};

/// Sums are taken about the first row, so that data far from zero does not cancel.
template <class T, int Width>
struct Moments : TwoSums<T, Width> {
  using Total = typename TwoSums<T, Width>::Total;
  using Sum = typename TwoSums<T, Width>::Sum;

  Index rows;
  Index channels;
  const T* x;
  double* out;

  __device__ auto reader(Index column) const {
    const T* first = x + column * Width;
    return [first, origin = load<Width>(first), step = channels](Index row) {
      const Pack<T, Width> pack = load<Width>(first + row * step);
      Total total;
      for (int lane = 0; lane < Width; ++lane) {
        total.first[lane] = Sum(pack[lane]) - origin[lane];
        total.second[lane] = total.first[lane] * total.first[lane];
      }
      return total;
    };
  }

  __device__ void finish(Index column, const Total& total) const {
    for (int lane = 0; lane < Width; ++lane) {
      const Index c = column * Width + lane;
      const double offset = total.first[lane] / double(rows);
      out[c] = x[c] + offset;
      out[channels + c] =
          formulas::positive_part(total.second[lane] / double(rows) - offset * offset);
    }
  }
};

template <int Width, class T>
__device__ std::array<Normalizer<T>, Width> normalizers_of(const Channels<T>& channels,
                                                           Index column) {
  std::array<Normalizer<T>, Width> all;
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) all[lane] = channels.normalizer(column * Width + lane);
  return all;
}

/// A bit for each element of a ReLU's output, which is set where the gradient passes.
template <class T, int Width>
__device__ unsigned relu_bits_of(const Pack<T, Width>& y) {
  unsigned bits = 0;
  for (int lane = 0; lane < Width; ++lane) bits |= y[lane] <= 0 ? 0 : 1U << lane;
  return bits;
}

/// With `Masks`, the ReLU is that of a `ReluMask`.
template <class Stored, int Width, bool Masks>
struct GradientSums : TwoSums<Stored, Width> {
  using Total = typename TwoSums<Stored, Width>::Total;
  using T = Computed<Stored>;

  Channels<T> channels;
  bool relu;
  const Stored* x;
  const Stored* gradient;
  const Stored* output;  ///< null if there are `bits`
  const std::uint8_t* bits;
  Stored* masked;
  double* out;

  __device__ auto reader(Index column) const {
    return [this, column, at = normalizers_of<Width>(channels, column)](Index row) {
      const Index offset = row * channels.count + column * Width;
      const auto input = load<Width>(x + offset);
      auto upstream = load<Width>(gradient + offset);
      if constexpr (Masks) {
        const unsigned passed =
            output != nullptr ? relu_bits_of(load<Width>(output + offset)) : bits[offset / Width];
        for (int lane = 0; lane < Width; ++lane)
          upstream[lane] = (passed >> lane & 1) != 0 ? upstream[lane] : Stored{};
        store_pack(masked + row * channels.count, column, upstream);
      }
      Total total;
      for (int lane = 0; lane < Width; ++lane) {
        const T g = at[lane].gate(input[lane], upstream[lane], relu && !Masks);
        total.first[lane] = g;
        total.second[lane] = g * (input[lane] - at[lane].centre);
      }
      return total;
    };
  }

  __device__ void finish(Index column, const Total& total) const {
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) {
      const Index c = column * Width + lane;
      const double rounding = channels.mean[c] - T(channels.mean[c]);  // of the centre
      out[c] = total.first[lane];
      out[channels.count + c] =
          (total.second[lane] - rounding * total.first[lane]) * channels.inverse_stddev(c);
    }
  }
};

template <class T, int Width, bool HasResidual>
WEFT_KERNEL void batch_norm_kernel(Tiling tiling, Channels<Computed<T>> channels, bool relu,
                                   const T* __restrict__ x, const T* __restrict__ residual,
                                   T* __restrict__ out, std::uint8_t* __restrict__ bits) {
  tiling.for_each_column([&](Index column, bool exists) {
    if (!exists) return;
    const auto at = normalizers_of<Width>(channels, column);
#pragma unroll 4
    for (Index row = tiling.first_row(); row < tiling.rows; row += tiling.row_step()) {
      const Index offset = row * channels.count + column * Width;
      Pack<T, Width> pack = load<Width>(x + offset);
      const Pack<T, Width> added = HasResidual ? load<Width>(residual + offset) : pack;
      for (int lane = 0; lane < Width; ++lane) {
        Computed<T> y = at[lane](pack[lane]);
        if constexpr (HasResidual) y += added[lane];
        pack[lane] = relu ? formulas::positive_part(y) : y;
      }
      store_pack(out, row * tiling.columns + column, pack);
      if (HasResidual && Width == 8 && bits != nullptr)
        bits[row * tiling.columns + column] = static_cast<std::uint8_t>(relu_bits_of(pack));
    }
  });
}

template <class T, int Width>
WEFT_KERNEL void batch_norm_backward_kernel(Tiling tiling, Channels<Computed<T>> channels,
                                            bool relu, const double* sums, double rows,
                                            const T* __restrict__ x, const T* __restrict__ gradient,
                                            T* __restrict__ out) {
  tiling.for_each_column([&](Index column, bool exists) {
    if (!exists) return;
    const auto at = normalizers_of<Width>(channels, column);
    std::array<Normalizer<Computed<T>>, Width> line;
#pragma unroll
    for (int lane = 0; lane < Width; ++lane)
      line[lane] = channels.line(column * Width + lane, sums, rows);
#pragma unroll 2
    for (Index row = tiling.first_row(); row < tiling.rows; row += tiling.row_step()) {
      const Index offset = row * channels.count + column * Width;
      const Pack<T, Width> input = load<Width>(x + offset);
      Pack<T, Width> pack = load<Width>(gradient + offset);
      for (int lane = 0; lane < Width; ++lane) {
        pack[lane] = at[lane].scale *
                     (at[lane].gate(input[lane], pack[lane], relu) - line[lane](input[lane]));
      }
      store_pack(out, row * tiling.columns + column, pack);
    }
  });
}

/// One block, so that a barrier can separate the reads of the count from its write.
template <class T>
WEFT_KERNEL void update_running_stats_kernel(formulas::RunningUpdate formula, Index channels,
                                             const double* mean, const double* variance,
                                             T* running_mean, T* running_variance, Index* batches) {
  const Index count = *batches + 1;
  for (Index c = first_item(); c < channels; c += item_step())
    formula(running_mean[c], running_variance[c], mean[c], variance[c], count);
  __syncthreads();
  if (threadIdx.x == 0) *batches = count;
}

/// Calls `body(a pack of the right type and width, the tiling)`.
template <class Body>
void with_packs(std::initializer_list<const Array*> arrays, const Body& body) {
  const Array& x = **arrays.begin();
  with_any_floating_type(x.dtype(), [&]<class T>(T) {
    constexpr int width = pack_width<T>;
    const Index rows = x.shape()[0];
    const Index channels = x.shape()[1];
    bool in_packs = channels % width == 0;
    for (const Array* array : arrays) in_packs &= start_at_packs(width, *array);
    if (in_packs) {
      body(Pack<T, width>{},
           Tiling::of(rows, channels / width, /*is_along_memory=*/false, packs_in_line));
    } else {
      body(Pack<T, 1>{}, Tiling::of(rows, channels, /*is_along_memory=*/false));
    }
  });
}

}  // namespace

void CudaBackend::batch_norm_stats(const Array& x, const Array& out) {
  if (x.size() == 0) return fill(0, out);
  with_packs({&x}, [&]<class T, int Width>(Pack<T, Width>, const Tiling& tiling) {
    reduce_columns(
        gpu_, tiling,
        Moments<T, Width>{{}, x.shape()[0], x.shape()[1], x.data<T>(), out.data<double>()});
  });
}

void CudaBackend::batch_norm(const Normalization& norm, const Array& x, const Array& out) {
  if (x.size() == 0) return;
  if (norm.relu_bits.defined() && !start_at_packs(8, x, norm.residual)) {  // a pack makes a byte
    Normalization aligned = norm;
    aligned.residual = norm.residual.clone();
    return batch_norm(aligned, x.clone(), out);
  }
  const auto start = [&]<class T, int Width>(Pack<T, Width>, const Tiling& tiling) {
    launch(gpu_,
           norm.residual.defined() ? batch_norm_kernel<T, Width, true>
                                   : batch_norm_kernel<T, Width, false>,
           tiling.grid(gpu_, 16), tiling, norm.channels<Computed<T>>(), norm.relu, x.data<T>(),
           norm.residual.data<T>(), out.data<T>(), norm.relu_bits.data<std::uint8_t>());
  };
  with_packs({&x, &norm.residual, &out}, start);
}

void CudaBackend::batch_norm_sums(const Normalization& norm, const Array& x, const Array& gradient,
                                  const ReluMask& mask, const Array& out) {
  if (x.size() == 0) return fill(0, out);
  const auto start = [&]<class T, int Width>(Pack<T, Width>, const Tiling& tiling) {
    const auto sum = [&]<bool Masks>(std::bool_constant<Masks>) {
      reduce_columns(gpu_, tiling,
                     GradientSums<T, Width, Masks>{
                         {},
                         norm.channels<Computed<T>>(),
                         norm.relu,
                         x.data<T>(),
                         gradient.data<T>(),
                         Width == 8 && mask.bits.defined() ? nullptr : mask.output.data<T>(),
                         mask.bits.data<std::uint8_t>(),
                         mask.masked.data<T>(),
                         out.data<double>()});
    };
    mask.output.defined() ? sum(std::true_type{}) : sum(std::false_type{});
  };
  with_packs({&x, &gradient, &mask.output, &mask.masked}, start);
}

void CudaBackend::batch_norm_backward(const Normalization& norm, const Array& x,
                                      const Array& gradient, const Array& sums, std::int64_t rows,
                                      const Array& out) {
  if (x.size() == 0) return;
  with_packs({&x, &gradient, &out}, [&]<class T, int Width>(Pack<T, Width>, const Tiling& tiling) {
    launch(gpu_, batch_norm_backward_kernel<T, Width>, tiling.grid(gpu_, 16), tiling,
           norm.channels<Computed<T>>(), norm.relu, sums.data<double>(), static_cast<double>(rows),
           x.data<T>(), gradient.data<T>(), out.data<T>());
  });
}

void CudaBackend::update_running_stats(const formulas::RunningUpdate& formula, const Array& mean,
                                       const Array& variance, const RunningStatistics& running) {
  with_floating_type(running.mean.dtype(), [&]<class T>(T) {
    launch(gpu_, update_running_stats_kernel<T>,
           grid_for(gpu_, std::min<Index>(mean.size(), block_size)), formula, mean.size(),
           mean.data<double>(), variance.data<double>(), running.mean.data<T>(),
           running.variance.data<T>(), running.batches.data<Index>());
  });
}

}  // namespace weft::cuda
