// Max pooling of channels-last images. A thread writes one pack of one pixel's channels, so the
// backward pass gathers from the windows over a pixel, and needs no atomics.
#include "tensor/cuda/kernels/launch.cuh"
#include "tensor/kernels/geometry.h"

namespace weft::cuda {
namespace {

struct Pixel {
  Index image;
  Index row;
  Index column;
  Index pack;
};

struct PoolGeometry {
  Axis y;
  Axis x;
  Index packs;  ///< in a pixel

  __device__ Pixel locate(Index item, Index height, Index width) const {
    const Index pixel = item / packs;
    const Index line = pixel / width;
    const Index image = line / height;
    return {image, line - image * height, pixel - line * width, item - pixel * packs};
  }
};

/// The first window that reaches as far as an input pixel.
__device__ Index first_window(const Axis& axis, Index pixel) {
  return std::max<Index>(pixel + axis.padding - axis.kernel + axis.stride, 0) / axis.stride;
}

/// The tap of a window that lies on an input pixel. It is negative if the window starts later.
__device__ Index tap_on(const Axis& axis, Index window, Index pixel) {
  return pixel + axis.padding - window * axis.stride;
}

template <class T, int Width>
WEFT_KERNEL void max_pool_kernel(PoolGeometry geometry, Index items, const T* __restrict__ x,
                                 T* __restrict__ out, std::uint8_t* __restrict__ taps) {
  const Axis& down = geometry.y;
  const Axis& across = geometry.x;
  for (Index i = first_item(); i < items; i += item_step()) {
    const Pixel at = geometry.locate(i, down.output, across.output);
    Pack<Computed<T>, Width> best{};
    auto best_tap = Pack<int, Width>::of(-1);
    for (int dy = 0, tap = 0; dy < down.kernel; ++dy) {
      const Index row = down.source(at.row, dy);
      for (int dx = 0; dx < across.kernel; ++dx, ++tap) {
        const Index column = across.source(at.column, dx);
        if (row < 0 || column < 0) continue;
        const Index pixel = (at.image * down.input + row) * across.input + column;
        const auto values = load_computed<Width>(x + (pixel * geometry.packs + at.pack) * Width);
        for (int lane = 0; lane < Width; ++lane) {
          const bool wins = best_tap[lane] < 0 ||
                            (!(values[lane] <= best[lane]) && !formulas::is_nan(best[lane]));
          best[lane] = wins ? values[lane] : best[lane];
          best_tap[lane] = wins ? tap : best_tap[lane];
        }
      }
    }
    store_pack(out, i, converted<T>(best));
    if (taps != nullptr) store_pack(taps, i, converted<std::uint8_t>(best_tap));
  }
}

template <class T, int Width>
WEFT_KERNEL void max_pool_backward_kernel(PoolGeometry geometry, Index items,
                                          const T* __restrict__ gradient,
                                          const std::uint8_t* __restrict__ taps,
                                          T* __restrict__ out) {
  const Axis& down = geometry.y;
  const Axis& across = geometry.x;
  for (Index i = first_item(); i < items; i += item_step()) {
    const Pixel at = geometry.locate(i, down.input, across.input);
    const Index left = first_window(across, at.column);
    Pack<Computed<T>, Width> sum{};
    for (Index row = first_window(down, at.row);
         row < down.output && tap_on(down, row, at.row) >= 0; ++row) {
      for (Index column = left; column < across.output && tap_on(across, column, at.column) >= 0;
           ++column) {
        const auto tap = static_cast<int>(tap_on(down, row, at.row) * across.kernel +
                                          tap_on(across, column, at.column));
        const Index window = (at.image * down.output + row) * across.output + column;
        const Index offset = (window * geometry.packs + at.pack) * Width;
        const auto g = load_computed<Width>(gradient + offset);
        const auto chosen = load<Width>(taps + offset);
        for (int lane = 0; lane < Width; ++lane) sum[lane] += chosen[lane] == tap ? g[lane] : 0;
      }
    }
    store_pack(out, i, converted<T>(sum));
  }
}

/// Calls `body(a pack of the right type and width, the geometry)`.
template <class Body>
void with_packs(const Pooling& pooling, const Array& input, const Array& output, const Array& taps,
                const Body& body) {
  const auto axis = [&](int dim, auto size) {
    return Axis{input.shape()[dim],   pooling.kernel.*size,  output.shape()[dim],
                pooling.stride.*size, pooling.padding.*size, 1};
  };
  const Axis down = axis(2, &Size2d::height);
  const Axis across = axis(3, &Size2d::width);
  const Index channels = input.shape()[1];
  with_any_floating_type(input.dtype(), [&]<class T>(T) {
    constexpr int width = pack_width<T>;
    if (channels % width == 0 && start_at_packs(width, input, output, taps))
      return body(Pack<T, width>{}, PoolGeometry{down, across, channels / width});
    body(Pack<T, 1>{}, PoolGeometry{down, across, channels});
  });
}

}  // namespace

void CudaBackend::max_pool(const Pooling& pooling, const Array& x, const Array& out,
                           const Array& taps) {
  const auto start = [&]<class T, int Width>(Pack<T, Width>, const PoolGeometry& geometry) {
    const Index items = out.size() / Width;
    launch(gpu_, max_pool_kernel<T, Width>, grid_for(gpu_, items), geometry, items, x.data<T>(),
           out.data<T>(), taps.data<std::uint8_t>());
  };
  with_packs(pooling, x, out, taps, start);
}

void CudaBackend::max_pool_backward(const Pooling& pooling, const Array& gradient,
                                    const Array& taps, const Array& out) {
  const auto start = [&]<class T, int Width>(Pack<T, Width>, const PoolGeometry& geometry) {
    const Index items = out.size() / Width;
    launch(gpu_, max_pool_backward_kernel<T, Width>, grid_for(gpu_, items), geometry, items,
           gradient.data<T>(), taps.data<std::uint8_t>(), out.data<T>());
  };
  // NOLINTNEXTLINE(readability-suspicious-call-argument)
  with_packs(pooling, out, gradient, taps, start);
}

}  // namespace weft::cuda
