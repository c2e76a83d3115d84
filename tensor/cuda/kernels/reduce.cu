// Reductions and softmax, over the outer · inner columns of [outer, size, inner].
#include "tensor/cuda/kernels/column_reduce.cuh"

namespace weft::cuda {
namespace {

/// A thread loads `Down` adjacent rows of one column, or one row of `Across` adjacent columns.
template <class Formula, class T, int Down, int Across>
struct Reduce {
  using Wide = formulas::Wide<T>;
  using Total = Pack<Wide, Across>;

  Middle middle;
  const T* x;
  void* out;
  DType result;

  __device__ static Total start() { return Total::of(Formula::template start<Wide>); }

  __device__ static Total merge(Total a, const Total& b) {
    for (int lane = 0; lane < Across; ++lane)
      a[lane] = typename Formula::Combine{}(a[lane], b[lane]);
    return a;
  }

  __device__ auto reader(Index column) const {
    return [first = x + middle.start_of(column * Across), step = Down * middle.inner](Index row) {
      const Pack<T, Down* Across> pack = load<Down * Across>(first + row * step);
      Total total;
      for (int lane = 0; lane < Across; ++lane) total[lane] = Formula::term(Wide(pack[lane]));
      for (int lane = 1; lane < Down; ++lane)
        total = merge(total, Total::of(Formula::term(Wide(pack[lane]))));
      return total;
    };
  }

  __device__ void finish(Index column, const Total& total) const {
    for (int lane = 0; lane < Across; ++lane) {
      if (result == DType::f64 || result == DType::i64) {
        static_cast<Wide*>(out)[column * Across + lane] = total[lane];
      } else if (result == DType::f32) {
        static_cast<float*>(out)[column * Across + lane] = static_cast<float>(total[lane]);
      } else {
        static_cast<T*>(out)[column * Across + lane] = static_cast<T>(total[lane]);
      }
    }
  }
};

template <class Formula, class T, int Down, int Across>
void reduce_in_packs(const Gpu& gpu, const Array& x, const Array& out) {
  const Middle middle{x.shape()[1], x.shape()[2]};
  reduce_columns(gpu,
                 Tiling::of(middle.size / Down, out.size() / Across, middle.inner == 1,
                            Across > 1 ? packs_in_line : warp_size),
                 Reduce<Formula, T, Down, Across>{middle, x.data<T>(), out.data(), out.dtype()});
}

template <class Formula, class T>
void reduce_as(const Gpu& gpu, const Array& x, const Array& out) {
  constexpr int width = pack_width<T>;
  const Index inner = x.shape()[2];
  if (start_at_packs(width, x)) {
    if (inner % width == 0) return reduce_in_packs<Formula, T, 1, width>(gpu, x, out);
    if (inner == 1 && x.shape()[1] % width == 0)
      return reduce_in_packs<Formula, T, width, 1>(gpu, x, out);
  }
  reduce_in_packs<Formula, T, 1, 1>(gpu, x, out);
}

/// One block sees a whole column three times, and the last two come from the cache.
template <class Stored, int Down>
WEFT_KERNEL void softmax_kernel(Tiling tiling, Middle middle, bool logarithm, const Stored* x,
                                Stored* out) {
  using T = Computed<Stored>;
  tiling.for_each_column([&](Index column, bool exists) {
    const Index start = middle.start_of(column);
    const auto for_each_pack = [&](const auto& body) {
      for (Index row = tiling.first_row(); exists && row < tiling.rows; row += tiling.row_step()) {
        const Index offset = start + row * Down * middle.inner;
        body(offset, load_computed<Down>(x + offset));
      }
    };

    T most = formulas::Max::start<T>;
    for_each_pack([&](Index, const Pack<T, Down>& pack) {
      for (int lane = 0; lane < Down; ++lane) most = formulas::Maximum{}(most, pack[lane]);
    });
    most = merge_threads(tiling, most, formulas::Maximum{});

    double sum = 0;
    for_each_pack([&](Index, const Pack<T, Down>& pack) {
      for (int lane = 0; lane < Down; ++lane) sum += formulas::exp(pack[lane] - most);
    });
    const T total = static_cast<T>(merge_threads(tiling, sum, formulas::Add{}));

    const T log_total = formulas::log(total);
    for_each_pack([&](Index offset, const Pack<T, Down>& pack) {
      Pack<Stored, Down> result;
      for (int lane = 0; lane < Down; ++lane) {
        const T shifted = pack[lane] - most;
        result[lane] = logarithm ? shifted - log_total : formulas::exp(shifted) / total;
      }
      store(out + offset, result);
    });
  });
}

}  // namespace

void CudaBackend::reduce(const formulas::Reduction& formula, const Array& x, const Array& out) {
  if (out.size() == 0) return;
  with_reduction(formula, x.dtype(),
                 [&]<class F, class T>(F, T) { reduce_as<F, T>(gpu_, x, out); });
}

void CudaBackend::softmax(const Array& x, bool logarithm, const Array& out) {
  if (out.size() == 0) return;
  const Middle middle{x.shape()[1], x.shape()[2]};
  with_any_floating_type(x.dtype(), [&]<class T>(T) {
    constexpr int width = pack_width<T>;
    const bool in_packs =
        middle.inner == 1 && middle.size % width == 0 && start_at_packs(width, x, out);
    const Tiling tiling =
        Tiling::of(middle.size / (in_packs ? width : 1), x.size() / middle.size, middle.inner == 1);
    launch(gpu_, in_packs ? softmax_kernel<T, width> : softmax_kernel<T, 1>, tiling.grid(gpu_, 0),
           tiling, middle, logarithm, x.data<T>(), out.data<T>());
  });
}

}  // namespace weft::cuda
