// Layer norm of each row of [rows, size], which `Tiling` calls a column. One block sees the whole
// of it several times, and all but the first come from the cache.
#include "tensor/cuda/kernels/column_reduce.cuh"

namespace weft::cuda {
namespace {

/// With a `gradient`, it computes the gradient of x, and otherwise x̂.
template <class T, int Width>
WEFT_KERNEL void layer_norm_kernel(Tiling tiling, formulas::RowNorm norm, const T* x,
                                   const T* gradient, T* out) {
  using Values = Pack<T, Width>;
  tiling.for_each_column([&](Index column, bool exists) {
    const auto for_each_pack = [&](const auto& body) {
      for (Index row = tiling.first_row(); exists && row < tiling.rows; row += tiling.row_step()) {
        const Index offset = (column * tiling.rows + row) * Width;
        body(offset, load<Width>(x + offset),
             gradient == nullptr ? Values{} : load<Width>(gradient + offset));
      }
    };
    const auto mean_of = [&](const auto& term) {
      double total = 0;
      for_each_pack([&](Index, const Values& input, const Values& g) {
        for (int lane = 0; lane < Width; ++lane) total += term(input[lane], g[lane]);
      });
      return merge_threads(tiling, total, formulas::Add{}) /
             static_cast<double>(tiling.rows * Width);
    };

    const double mean = norm.centres ? mean_of([](T input, T) { return input; }) : 0;
    const auto at = norm.normalizer<T>(
        mean, mean_of([&](T input, T) { return (input - mean) * (input - mean); }));
    const bool is_backward = gradient != nullptr;
    const auto plain = T(is_backward && norm.centres ? mean_of([](T, T g) { return g; }) : 0);
    const auto weighted = T(is_backward ? mean_of([&](T input, T g) { return g * at(input); }) : 0);
    for_each_pack([&](Index offset, Values input, const Values& g) {
      for (int lane = 0; lane < Width; ++lane)
        input[lane] = is_backward ? at.input_gradient(input[lane], g[lane], plain, weighted)
                                  : at(input[lane]);
      store(out + offset, input);
    });
  });
}

}  // namespace

void CudaBackend::layer_norm(const formulas::RowNorm& norm, const Array& x, const Array& out) {
  layer_norm_backward(norm, x, {}, out);
}

void CudaBackend::layer_norm_backward(const formulas::RowNorm& norm, const Array& x,
                                      const Array& gradient, const Array& out) {
  with_floating_type(x.dtype(), [&]<class T>(T) {
    constexpr int width = pack_width<T>;
    const bool in_packs = x.shape()[1] % width == 0 && start_at_packs(width, x, gradient, out);
    const Tiling tiling =
        Tiling::of(x.shape()[1] / (in_packs ? width : 1), x.shape()[0], /*is_along_memory=*/true);
    launch(gpu_, in_packs ? layer_norm_kernel<T, width> : layer_norm_kernel<T, 1>,
           tiling.grid(gpu_, 0), tiling, norm, x.data<T>(), gradient.data<T>(), out.data<T>());
  });
}

}  // namespace weft::cuda
