// Layer norm of each row of [rows, size], which `Tiling` calls a column. One block sees the whole
// of it several times, and all but the first come from the cache.
#include "tensor/cuda/kernels/column_reduce.cuh"

namespace weft::cuda {
namespace {

using formulas::Normalizer;

/// One row, as the threads on it see it. All threads of the block must ask for its means.
template <class In, int Width>
struct Row {
  using T = Computed<In>;
  using Values = Pack<T, Width>;

  const Tiling& tiling;
  const In* x;
  bool exists;

  /// Calls `body(an offset in the row, the pack of x there)` for this thread's packs.
  template <class Body>
  __device__ void for_each_pack(const Body& body) const {
    if (!exists) return;
#pragma unroll 2
    for (Index pack = tiling.depth(); pack < tiling.rows; pack += tiling.height)
      body(pack * Width, load_computed<Width>(x + pack * Width));
  }

  __device__ double mean_of(double own) const {
    return merge_threads(tiling, own, formulas::Add{}) / static_cast<double>(tiling.rows * Width);
  }

  /// Sums are taken about the first element, so that data far from zero does not cancel. That
  /// element is within √size standard deviations of the mean, which f64 has the digits for.
  __device__ Normalizer<T> normalizer(const formulas::RowNorm& norm) const {
    const double origin = exists && norm.centres ? T(x[0]) : 0;
    double sum = 0;
    double squares = 0;
    for_each_pack([&](Index, const Values& input) {
      for (int lane = 0; lane < Width; ++lane) {
        sum += input[lane] - origin;
        squares += (input[lane] - origin) * (input[lane] - origin);
      }
    });
    const double offset = norm.centres ? mean_of(sum) : 0;
    return norm.normalizer<T>(origin + offset,
                              formulas::positive_part(mean_of(squares) - offset * offset));
  }
};

/// A pack of a weight or a bias, which may be null.
template <int Width, class T>
__device__ Pack<T, Width> load_or(const T* parameter, Index offset, T otherwise) {
  return parameter != nullptr ? load<Width>(parameter + offset) : Pack<T, Width>::of(otherwise);
}

template <class In, class Out, int Width>
WEFT_KERNEL void layer_norm_kernel(Tiling tiling, formulas::RowNorm norm,
                                   const Computed<In>* __restrict__ weight,
                                   const Computed<In>* __restrict__ bias, const In* __restrict__ x,
                                   Out* __restrict__ out) {
  using T = Computed<In>;
  tiling.for_each_column([&](Index column, bool exists) {
    const Index start = exists ? column * tiling.rows * Width : 0;
    const Row<In, Width> row{tiling, x + start, exists};
    const Normalizer<T> at = row.normalizer(norm);
    row.for_each_pack([&](Index offset, const Pack<T, Width>& input) {
      const auto scale = load_or<Width>(weight, offset, T(1));
      const auto shift = load_or<Width>(bias, offset, T(0));
      Pack<Out, Width> y;
      for (int lane = 0; lane < Width; ++lane)
        y[lane] = at(input[lane]) * scale[lane] + shift[lane];
      store(out + start + offset, y);
    });
  });
}

/// Writes one row's gradient, and returns its normalizer.
template <class In, class Out, int Width>
__device__ auto differentiate(const Row<In, Width>& row, const formulas::RowNorm& norm,
                              const Computed<In>* weight, const Out* gradient, In* out) {
  using T = Computed<In>;
  const Normalizer<T> at = row.normalizer(norm);
  const auto scaled_gradient = [&](Index offset) {
    Pack<T, Width> g = load_computed<Width>(gradient + offset);
    const auto scale = load_or<Width>(weight, offset, T(1));
    for (int lane = 0; lane < Width; ++lane) g[lane] *= scale[lane];
    return g;
  };
  double sum = 0;
  double products = 0;
  row.for_each_pack([&](Index offset, const Pack<T, Width>& input) {
    const Pack<T, Width> g = scaled_gradient(offset);
    for (int lane = 0; lane < Width; ++lane) {
      sum += g[lane];
      products += g[lane] * at(input[lane]);
    }
  });
  const auto plain = T(norm.centres ? row.mean_of(sum) : 0);
  const auto weighted = T(row.mean_of(products));
  row.for_each_pack([&](Index offset, const Pack<T, Width>& input) {
    const Pack<T, Width> g = scaled_gradient(offset);
    Pack<In, Width> dx;
    for (int lane = 0; lane < Width; ++lane)
      dx[lane] = at.input_gradient(input[lane], g[lane], plain, weighted);
    store(out + offset, dx);
  });
  return at;
}

/// A block takes `chunk` rows, which are whole tiles. While they are in the cache, it sums them for
/// the weight and the bias, into `partials` [blocks, 2, size] unless that is null.
template <class In, class Out, int Width>
WEFT_KERNEL void layer_norm_backward_kernel(Tiling tiling, int chunk, formulas::RowNorm norm,
                                            const Computed<In>* __restrict__ weight,
                                            const In* __restrict__ x,
                                            const Out* __restrict__ gradient, In* __restrict__ out,
                                            Computed<In>* __restrict__ partials) {
  using T = Computed<In>;
  __shared__ std::array<Normalizer<T>, block_size> normalizers;
  const Index size = tiling.rows * Width;
  const Index first = Index{blockIdx.x} * chunk;
  const int count = static_cast<int>(std::min<Index>(chunk, tiling.columns - first));
  for (int tile = 0; tile < count; tile += tiling.width) {
    const int own = tile + tiling.column();
    const Index start = own < count ? (first + own) * size : 0;
    const Normalizer<T> at = differentiate(Row<In, Width>{tiling, x + start, own < count}, norm,
                                           weight, gradient + start, out + start);
    if (tiling.depth() == 0) normalizers[own] = at;
  }
  if (partials == nullptr) return;
  __syncthreads();
  for (Index i = threadIdx.x; i < size; i += blockDim.x) {
    T sum = 0;
    T products = 0;
#pragma unroll 8
    for (int row = 0; row < count; ++row) {
      const T g = gradient[(first + row) * size + i];
      sum += g;
      products += g * normalizers[row](x[(first + row) * size + i]);
    }
    partials[2 * size * blockIdx.x + i] = sum;
    partials[2 * size * blockIdx.x + size + i] = products;
  }
}

/// Calls `body(a pack of x, a pack of y, the tiling)`. `y` is the result, or its gradient.
template <class Body>
void with_packs(const LayerNormalization& norm, const Array& x, const Array& y, const Array& out,
                const Body& body) {
  const auto typed = [&]<class In, class Out>(In, Out) {
    constexpr int width = pack_width<Computed<In>>;
    const auto tiling = [&](int pack) {
      return Tiling::of(x.shape()[1] / pack, x.shape()[0], /*is_along_memory=*/true);
    };
    if (x.shape()[1] % width == 0 && start_at_packs(width, x, y, out, norm.weight, norm.bias))
      return body(Pack<In, width>{}, Pack<Out, width>{}, tiling(width));
    body(Pack<In, 1>{}, Pack<Out, 1>{}, tiling(1));
  };
  if (x.dtype() == DType::f64) return typed(0.0, 0.0);
  const auto with_input = [&](auto in) {
    y.dtype() == DType::bf16 ? typed(in, BFloat16{}) : typed(in, 0.0F);
  };
  x.dtype() == DType::bf16 ? with_input(BFloat16{}) : with_input(0.0F);
}

}  // namespace

void CudaBackend::layer_norm(const LayerNormalization& norm, const Array& x, const Array& out) {
  const auto start = [&]<class In, class Out, int Width>(Pack<In, Width>, Pack<Out, Width>,
                                                         const Tiling& tiling) {
    launch(gpu_, layer_norm_kernel<In, Out, Width>, tiling.grid(gpu_, 0), tiling, norm.norm,
           norm.weight.data<Computed<In>>(), norm.bias.data<Computed<In>>(), x.data<In>(),
           out.data<Out>());
  };
  with_packs(norm, x, out, out, start);
}

void CudaBackend::layer_norm_backward(const LayerNormalization& norm, const Array& x,
                                      const Array& gradient, const Array& out, const Array& sums) {
  const Index rows = x.shape()[0];
  const auto start = [&]<class In, class Out, int Width>(Pack<In, Width>, Pack<Out, Width>,
                                                         const Tiling& tiling) {
    // Chunks of 32 rows leave few partial sums, but the GPU must be full first.
    const Index wanted = sums.defined() ? std::min<Index>(32, rows / gpu_.multiprocessors()) : 1;
    const int chunk = tiling.width * std::max(static_cast<int>(wanted) / tiling.width, 1);
    const Index blocks = divide_up(rows, chunk);
    const Array partials =
        sums.defined() ? Array::empty({1, blocks, sums.size()}, sums.dtype(), x.device()) : Array();
    launch(gpu_, layer_norm_backward_kernel<In, Out, Width>,
           {dim3(static_cast<unsigned>(blocks)), tiling.grid(gpu_, 0).threads}, tiling, chunk,
           norm.norm, norm.weight.data<Computed<In>>(), x.data<In>(), gradient.data<Out>(),
           out.data<In>(), partials.data<Computed<In>>());
    if (sums.defined()) reduce(formulas::Sum{}, partials, sums.reshape({1, sums.size()}));
  };
  with_packs(norm, x, gradient, out, start);
}

}  // namespace weft::cuda
