// Kernels that spare autocast a launch or a pass.
#include "tensor/cuda/kernels/launch.cuh"

namespace weft::cuda {
namespace {

constexpr int width = pack_width<float>;

/// Contiguous arrays of one size. The first `packs` packs go whole, and the rest one by one.
struct Run {
  Index packs;
  Index size;

  template <class... Arrays>
  static Run of(const Array& first, const Arrays&... others) {
    return {start_at_packs(width, first, others...) ? first.size() / width : 0, first.size()};
  }

  Index items() const { return std::max(packs, size - packs * width); }

  /// Calls `body(an offset, a pack of the width to take there)` for this thread's elements.
  template <class Body>
  __device__ void for_each(const Body& body) const {
    for (Index i = first_item(); i < packs; i += item_step()) body(i * width, Pack<float, width>{});
    for (Index i = packs * width + first_item(); i < size; i += item_step())
      body(i, Pack<float, 1>{});
  }
};

__device__ void round_to_bf16(const Run& run, const float* x, BFloat16* out) {
  run.for_each([&]<int Width>(Index i, Pack<float, Width>) {
    store(out + i, converted<BFloat16>(load<Width>(x + i)));
  });
}

WEFT_KERNEL void round_both_kernel(Run first, const float* a, BFloat16* a_out, Run second,
                                   const float* b, BFloat16* b_out) {
  round_to_bf16(first, a, a_out);
  round_to_bf16(second, b, b_out);
}

WEFT_KERNEL void add_mixed_kernel(Run run, const float* __restrict__ wide,
                                  const BFloat16* __restrict__ narrow, float* __restrict__ out) {
  run.for_each([&]<int Width>(Index i, Pack<float, Width> sum) {
    sum = load<Width>(wide + i);
    const Pack<float, Width> added = load_computed<Width>(narrow + i);
    for (int lane = 0; lane < Width; ++lane) sum[lane] += added[lane];
    store_pack(out, i / Width, sum);
  });
}

}  // namespace

void CudaBackend::round_both(const Array& a, const Array& b, const Array& a_out,
                             const Array& b_out) {
  const Run first = Run::of(a, a_out);
  const Run second = Run::of(b, b_out);
  launch(gpu_, round_both_kernel, grid_for(gpu_, std::max(first.items(), second.items())), first,
         a.data<float>(), a_out.data<BFloat16>(), second, b.data<float>(), b_out.data<BFloat16>());
}

void CudaBackend::add_mixed(const Array& wide, const Array& narrow, const Array& out) {
  const Run run = Run::of(wide, narrow, out);
  launch(gpu_, add_mixed_kernel, grid_for(gpu_, run.items()), run, wide.data<float>(),
         narrow.data<BFloat16>(), out.data<float>());
}

}  // namespace weft::cuda
