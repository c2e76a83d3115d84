// The characteristic function, along the middle of [outer, n, inner].
#include "tensor/cuda/kernels/launch.cuh"

namespace weft::cuda {
namespace {

struct Sizes {
  Index outer;
  Index rows;
  Index inner;

  static Sizes of(const Array& x) { return {x.shape()[0], x.shape()[1], x.shape()[2]}; }
};

template <class T>
__device__ formulas::Phase<T> phase_of(T angle) {
  return {std::cos(angle), std::sin(angle)};
}

/// A thread for each frequency of each column.
template <class T>
WEFT_KERNEL void characteristic_sums_kernel(formulas::Frequencies frequencies, Sizes sizes,
                                            const T* x, T* out) {
  const Index plane = frequencies.count * sizes.inner;
  for (Index i = first_item(); i < sizes.outer * plane; i += item_step()) {
    const Index outer = i / plane;
    const Index k = i % plane / sizes.inner;
    const T* column = x + outer * sizes.rows * sizes.inner + i % sizes.inner;
    formulas::Phase<T> sums{0, 0};
    for (Index row = 0; row < sizes.rows; ++row) {
      const formulas::Phase<T> phase =
          phase_of(column[row * sizes.inner] * T(frequencies.step) * T(k));
      sums = {sums.cos + phase.cos, sums.sin + phase.sin};
    }
    out[i + outer * plane] = sums.cos;
    out[i + outer * plane + plane] = sums.sin;
  }
}

template <class T>
WEFT_KERNEL void characteristic_sums_backward_kernel(formulas::Frequencies frequencies, Sizes sizes,
                                                     const T* x, const T* gradient, T* out) {
  const Index plane = frequencies.count * sizes.inner;
  for (Index i = first_item(); i < sizes.outer * sizes.rows * sizes.inner; i += item_step()) {
    const T* weights = gradient + i / (sizes.rows * sizes.inner) * 2 * plane + i % sizes.inner;
    const formulas::Phase<T> turn = phase_of(x[i] * T(frequencies.step));
    formulas::Phase<T> phase = turn;
    T total = 0;
    for (Index k = 1; k < frequencies.count; ++k, phase = phase.rotated(turn))
      total += T(k) * phase.derivative(weights[k * sizes.inner], weights[k * sizes.inner + plane]);
    out[i] = total * T(frequencies.step);
  }
}

}  // namespace

void CudaBackend::characteristic_sums(const formulas::Frequencies& frequencies, const Array& x,
                                      const Array& out) {
  with_floating_type(x.dtype(), [&]<class T>(T) {
    launch(gpu_, characteristic_sums_kernel<T>, grid_for(gpu_, out.size() / 2), frequencies,
           Sizes::of(x), x.data<T>(), out.data<T>());
  });
}

void CudaBackend::characteristic_sums_backward(const formulas::Frequencies& frequencies,
                                               const Array& x, const Array& gradient,
                                               const Array& out) {
  with_floating_type(x.dtype(), [&]<class T>(T) {
    launch(gpu_, characteristic_sums_backward_kernel<T>, grid_for(gpu_, out.size()), frequencies,
           Sizes::of(x), x.data<T>(), gradient.data<T>(), out.data<T>());
  });
}

}  // namespace weft::cuda
