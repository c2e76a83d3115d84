// Max pooling of channels-last images. The inner loops run over the channels.
#include <utility>
#include <vector>

#include "tensor/cpu/cpu_backend.h"
#include "tensor/cpu/parallel.h"
#include "tensor/kernels/dispatch.h"

namespace weft::cpu {
namespace {

/// Calls `body(a tap's index, the offset of its pixel in the image)` for one window's pixels.
void for_each_tap(const Pooling& pooling, const Shape& images, Index row, Index column,
                  const auto& body) {
  const Index top = row * pooling.stride.height - pooling.padding.height;
  const Index left = column * pooling.stride.width - pooling.padding.width;
  for (Index y = std::max<Index>(top, 0); y < std::min(top + pooling.kernel.height, images[2]);
       ++y) {
    for (Index x = std::max<Index>(left, 0); x < std::min(left + pooling.kernel.width, images[3]);
         ++x)
      body(static_cast<int>((y - top) * pooling.kernel.width + x - left),
           (y * images[3] + x) * images[1]);
  }
}

}  // namespace

void CpuBackend::max_pool(const Pooling& pooling, const Array& x, const Array& out,
                          const Array& taps) {
  const Index channels = x.shape()[1];
  const Index height = out.shape()[2];
  const Index width = out.shape()[3];
  const Index image_size = x.size() / x.shape()[0];
  const Index line_cost = width * channels * pooling.kernel.height * pooling.kernel.width;
  with_any_floating_type(x.dtype(), [&]<class Stored>(Stored) {
    using T = Computed<Stored>;
    parallel_ranges(out.shape()[0] * height, line_cost, [&, channels](Index begin, Index end) {
      std::vector<T> values(channels);
      std::vector<int> indices(channels);
      T* best = values.data();
      int* best_tap = indices.data();
      for (Index pixel = begin * width; pixel < end * width; ++pixel) {
        const Stored* image = x.data<Stored>() + pixel / (height * width) * image_size;
        bool is_first = true;
        for_each_tap(
            pooling, x.shape(), pixel / width % height, pixel % width, [&](int tap, Index offset) {
              const bool always = std::exchange(is_first, false);
#pragma omp simd
              for (Index c = 0; c < channels; ++c) {
                const T value = image[offset + c];
                const bool wins = always | (!(value <= best[c]) & !formulas::is_nan(best[c]));
                best[c] = wins ? value : best[c];
                best_tap[c] = wins ? tap : best_tap[c];
              }
            });
        std::copy_n(best, channels, out.data<Stored>() + pixel * channels);
        if (taps.defined())
          std::copy_n(best_tap, channels, taps.data<std::uint8_t>() + pixel * channels);
      }
    });
  });
}

// Windows may overlap, so a thread takes whole images, and adds a bf16 gradient up in f32.
void CpuBackend::max_pool_backward(const Pooling& pooling, const Array& gradient, const Array& taps,
                                   const Array& out) {
  if (out.dtype() == DType::bf16) {
    const Array wide = Array::empty(out.shape(), channels_last(4), DType::f32, out.device());
    max_pool_backward(pooling, gradient.to(DType::f32), taps, wide);
    return copy(wide, out);
  }
  const Index channels = out.shape()[1];
  const Index width = gradient.shape()[3];
  const Index pixels = gradient.shape()[2] * width;
  const Index image_size = out.size() / out.shape()[0];
  with_floating_type(out.dtype(), [&]<class T>(T) {
    parallel_tasks(out.shape()[0], 2 * out.size(), [&, channels](Index image) {
      T* to = out.data<T>() + image * image_size;
      Index cleared = 0;  // just ahead of the sums, while it is in the cache
      const auto clear_up_to = [&](Index end) {
        for (end = std::min(end, image_size); cleared < end; ++cleared) to[cleared] = 0;
      };
      for (Index pixel = 0; pixel < pixels; ++pixel) {
        clear_up_to((pixel / width * pooling.stride.height + pooling.kernel.height) *
                    out.shape()[3] * channels);
        const T* g = gradient.data<T>() + (image * pixels + pixel) * channels;
        const auto* chosen = taps.data<std::uint8_t>() + (image * pixels + pixel) * channels;
        for_each_tap(pooling, out.shape(), pixel / width, pixel % width,
                     [&](int tap, Index offset) {
#pragma omp simd
                       for (Index c = 0; c < channels; ++c) {
                         const T value = g[c];
                         to[offset + c] += chosen[c] == tap ? value : 0;
                       }
                     });
      }
      clear_up_to(image_size);
    });
  });
}

}  // namespace weft::cpu
