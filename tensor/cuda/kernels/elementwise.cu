// Filling, copying and random numbers.
#include "tensor/cuda/kernels/map.cuh"

namespace weft::cuda {
namespace {

template <class To>
struct Convert {
  template <class From>
  __device__ To operator()(From x, From /*unused*/) const {
    return formulas::convert<To>(x);
  }
};

template <class T>
WEFT_KERNEL void random_kernel(Distribution distribution, RandomKey key, Index first, Index size,
                               T* out) {
  for (Index i = first_item(); i < size; i += item_step())
    out[i] = draw<T>(distribution, key.bits(first + i));
}

template <class T>
WEFT_KERNEL void copy_where_kernel(Loops loops, Index size, T* out, const bool* mask, Input<T> x) {
  for (Index i = first_item(); i < size; i += item_step()) {
    const Loops::Steps offsets = offsets_of(loops, i);
    if (mask[offsets[1]]) out[offsets[0]] = x[offsets[2]];
  }
}

}  // namespace

void CudaBackend::copy(const Array& x, const Array& out) {
  with_type(out.dtype(), [&]<class To>(To) {
    with_type(x.dtype(),
              [&]<class From>(From) { map_as<To, From>(gpu_, Convert<To>{}, x, x, out); });
  });
}

void CudaBackend::copy_where(const Array& mask, const Array& x, const Array& out) {
  if (out.size() == 0) return;
  with_type(out.dtype(), [&]<class T>(T) {
    launch(gpu_, copy_where_kernel<T>, grid_for(gpu_, out.size()), Loops({&out, &mask, &x}),
           out.size(), out.data<T>(), mask.data<bool>(), Input<T>::of(x));
  });
}

void CudaBackend::random(Distribution distribution, RandomKey key, std::int64_t first,
                         const Array& out) {
  gpu_.capture().interrupt("it draws random numbers, whose key changes on the host");
  with_floating_type(out.dtype(), [&]<class T>(T) {
    launch(gpu_, random_kernel<T>, grid_for(gpu_, out.size()), distribution, key, first, out.size(),
           out.data<T>());
  });
}

}  // namespace weft::cuda
