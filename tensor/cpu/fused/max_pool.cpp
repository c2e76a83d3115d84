// Max pooling of channels-last images. The inner loops run over the channels or, if there is only
// one, along a row.
#include <limits>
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

/// Compares one tap of `count` windows with their best so far. `best_tap` may be null.
template <class T>
void offer_tap(int tap, const T* from, Index stride, Index count, T* best, int* best_tap) {
  const auto loop = [=](Index step, bool keeps_taps) {
#pragma omp simd
    for (Index i = 0; i < count; ++i) {
      const T value = from[i * step];
      const bool wins = !(value <= best[i]) & !formulas::is_nan(best[i]);
      best[i] = wins ? value : best[i];
      if (keeps_taps) best_tap[i] = wins ? tap : best_tap[i];
    }
  };
  const auto with = [=](Index step) { best_tap != nullptr ? loop(step, true) : loop(step, false); };
  if (stride == 1) return with(1);
  if (stride == 2) return with(2);
  with(stride);
}

/// Pools some rows of the output at a time. The input's rows are copied end to end, each padded to
/// whole strides, so that one long loop serves a tap. Windows that straddle two rows are dropped.
template <class Stored>
class RowPool {
 public:
  RowPool(const Pooling& pooling, const Array& x, const Array& out, const Array& taps)
      : pooling_(pooling), x_(x), out_(out), taps_(taps) {}

  void run(Index begin, Index end) {
    for (; begin < end; begin += block_) pool_block(begin, std::min(block_, end - begin));
  }

 private:
  using T = Computed<Stored>;
  static constexpr T lowest = -std::numeric_limits<T>::infinity();

  /// Calls `body(index in the block, plane, the first row of its windows)`.
  void for_each_row(Index first, Index count, const auto& body) const {
    const Index height = out_.shape()[2];
    for (Index i = 0, plane = first / height, y = first % height; i < count; ++i) {
      body(i, plane, y * pooling_.stride.height - pooling_.padding.height);
      if (++y < height) continue;
      y = 0;
      ++plane;
    }
  }

  /// Each window starts with its first tap that is not padding, which may tie with the padding.
  void start_taps(Index first, Index count) {
    for_each_row(first, count,
                 [&, windows = windows_, pooling = pooling_](Index i, Index, Index top) {
                   for (Index j = 0; j < windows; ++j) {
                     best_tap_[i * windows + j] = static_cast<int>(
                         std::max<Index>(-top, 0) * pooling.kernel.width +
                         std::max<Index>(pooling.padding.width - j * pooling.stride.width, 0));
                   }
                 });
  }

  /// Copies what the kernel's row `down` reads.
  void load_rows(Index first, Index count, Index down) {
    const Stored* from = x_.data<Stored>();
    const Size2d input(x_.shape()[2], x_.shape()[3]);
    const Index width = std::min(input.width, pitch_ - pooling_.padding.width);
    for_each_row(first, count, [&](Index i, Index plane, Index top) {
      T* to = &rows_[i * pitch_ + pooling_.padding.width];
      if (top + down < 0 || top + down >= input.height) return std::fill(to, to + width, lowest);
      std::copy_n(from + (plane * input.height + top + down) * input.width, width, to);
    });
  }

  void pool_block(Index first, Index count) {
    std::ranges::fill(best_, lowest);
    int* best_tap = taps_.defined() ? best_tap_.data() : nullptr;
    if (best_tap != nullptr) start_taps(first, count);
    for (int down = 0, tap = 0; down < pooling_.kernel.height; ++down) {
      load_rows(first, count, down);
      for (Index across = 0; across < pooling_.kernel.width; ++across, ++tap)
        offer_tap(tap, &rows_[across], pooling_.stride.width, count * windows_, best_.data(),
                  best_tap);
    }
    const auto store = [&, width = out_.shape()[3]](const auto* from, auto* to) {
      for (Index i = 0; i < count; ++i)
        std::copy_n(from + i * windows_, width, to + (first + i) * width);
    };
    store(best_.data(), out_.data<Stored>());
    if (best_tap != nullptr) store(best_tap, taps_.data<std::uint8_t>());
  }

  Pooling pooling_;
  const Array& x_;
  const Array& out_;
  const Array& taps_;
  Index windows_ = out_.shape()[3] - 1 + divide_up(pooling_.kernel.width, pooling_.stride.width);
  Index pitch_ = windows_ * pooling_.stride.width;  // of a padded row
  Index block_ = divide_up(2048, pitch_);
  std::vector<T> rows_ = std::vector<T>(block_ * pitch_ + pooling_.kernel.width, lowest);
  std::vector<T> best_ = std::vector<T>(block_ * windows_);
  std::vector<int> best_tap_ = std::vector<int>(taps_.defined() ? best_.size() : 0);
};

template <class T>
void unpool_planes(const Pooling& pooling, const Array& gradient, const Array& taps,
                   const Array& out) {
  const Index height = gradient.shape()[2];
  const Index width = gradient.shape()[3];
  const Index row_size = out.shape()[3];
  const Index plane_size = out.shape()[2] * row_size;
  std::vector<Index> offsets;  // of each tap in its window
  for (Index tap = 0; tap < pooling.kernel.height * pooling.kernel.width; ++tap)
    offsets.push_back(tap / pooling.kernel.width * row_size + tap % pooling.kernel.width);
  parallel_ranges(out.shape()[0], 2 * plane_size, [&](Index begin, Index end) {
    std::fill(out.data<T>() + begin * plane_size, out.data<T>() + end * plane_size, T{0});
    for (Index line = begin * height; line < end * height; ++line) {
      T* plane = out.data<T>() + line / height * plane_size;
      const T* g = gradient.data<T>() + line * width;
      const auto* chosen = taps.data<std::uint8_t>() + line * width;
      const Index top = line % height * pooling.stride.height - pooling.padding.height;
      const Index corner = top * row_size - pooling.padding.width;
      for (Index i = 0; i < width; ++i)
        plane[corner + i * pooling.stride.width + offsets[chosen[i]]] += g[i];
    }
  });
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
    if (channels == 1) {
      return parallel_ranges(out.shape()[0] * height, line_cost, [&](Index begin, Index end) {
        RowPool<Stored>(pooling, x, out, taps).run(begin, end);
      });
    }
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
    if (channels == 1) return unpool_planes<T>(pooling, gradient, taps, out);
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
