// Random views of images: crop, resize and flip, and then the colour augmentations.
#include <numeric>
#include <vector>

#include "tensor/cpu/cpu_backend.h"
#include "tensor/cpu/simd.h"
#include "tensor/kernels/dispatch.h"

namespace weft::cpu {
namespace {

/// Renders one channel of a view. The source is read once; the rest happens in the cache.
template <class T>
class ViewRenderer {
 public:
  ViewRenderer(formulas::Extent image, formulas::Extent size)
      : columns_(size.width), line_(image.width), plane_(Index{size.width} * size.height) {}

  void render(const formulas::ImageView<T> view, const auto* image, T mean, T scale, T* out,
              Index step) {
    const Index width = view.size.width;
    view.shrinks() ? shrink(view, image) : enlarge(view, image);
    const auto tone = [&](const Simd<T>& levels) { return view.tone(levels); };
    map_simd(tone, plane_.data(), 1, plane_.data(), std::ssize(plane_));
    for (int y = 0; y < view.size.height; ++y) {
      const T* toned = &plane_[y * width];
      T* to = out + y * width * step;
      for (int x = 0; x < view.size.width; ++x)
        to[x * step] = view.finish(toned[x], x, y, mean, scale);
    }
  }

 private:
  void shrink(const formulas::ImageView<T>& view, const auto* image) {
    T* to = plane_.data();
    for (int y = 0; y < view.size.height; ++y) {
      for (int x = 0; x < view.size.width; ++x) *to++ = view.filtered(image, x, y);
    }
  }

  void enlarge(const formulas::ImageView<T> view, const auto* image) {
    const Index width = view.size.width;
    const Index stride = view.image.width;
    for (int x = 0; x < width; ++x) columns_[x] = view.column(x);
    for (int y = 0; y < view.size.height; ++y) {
      const formulas::Neighbours<T> rows = view.row(y);
      const auto* upper = image + rows.first * stride;
      const auto* lower = image + rows.second * stride;
      T* line = line_.data();
#pragma omp simd
      for (int x = 0; x < stride; ++x)
        line[x] = rows.blend(formulas::level_of(upper[x]), formulas::level_of(lower[x]));
      for (int x = 0; x < width; ++x) {
        const formulas::Neighbours<T>& pair = columns_[x];
        plane_[y * width + x] = pair.blend(line[pair.first], line[pair.second]);
      }
    }
  }

  std::vector<formulas::Neighbours<T>> columns_;
  std::vector<T> line_;
  std::vector<T> plane_;
};

/// `render_crop` for colour, with no gamma and no erasing, where arithmetic is faster than a table.
template <class T>
void render_rgb_crop(const formulas::ImageView<T> view, const std::uint8_t* crop,
                     const std::vector<formulas::ChannelStats>& stats, T* __restrict out) {
  constexpr Index channels = 3;
  const auto [width, height] = view.size;
  std::vector<T> means(width * channels);
  std::vector<T> scales(width * channels);
  for (Index i = 0; i < width * channels; ++i) {
    means[i] = T(stats[i % channels].mean);
    scales[i] = 1 / T(stats[i % channels].stddev);
  }
  std::vector<std::uint8_t> bytes(width * channels);
  std::uint8_t* __restrict line = bytes.data();
  const Index plane = Index{width} * height;
  for (int y = 0; y < height; ++y, crop += width, out += width * channels) {
    for (Index x = 0; !view.flipped && x < width; ++x) {
      for (Index c = 0; c < channels; ++c) line[x * channels + c] = crop[c * plane + x];
    }
    for (Index x = 0; view.flipped && x < width; ++x) {
      for (Index c = 0; c < channels; ++c) line[x * channels + c] = crop[c * plane + width - 1 - x];
    }
    const T factor = T(view.brightness) / 255;
    for (Index i = 0; i < width * channels; ++i)
      out[i] = (std::min(line[i] * factor, T(1)) - means[i]) * scales[i];
  }
}

/// Renders a view from its u8 crop. Gamma and brightness come from a table of the 256 levels.
template <class T>
void render_crop(const formulas::ImageView<T> view, const std::uint8_t* crop,
                 const std::vector<formulas::ChannelStats>& stats, T* out) {
  const Index channels = std::ssize(stats);
  if (channels == 3 && view.gamma == 1 && view.erased.width == 0)
    return render_rgb_crop(view, crop, stats, out);
  std::array<T, 256> tones;
  std::iota(tones.begin(), tones.end(), T(0));
  const auto tone = [&](const Simd<T>& all) { return view.tone(all); };
  map_simd(tone, tones.data(), 1, tones.data(), std::ssize(tones));
  const auto [width, height] = view.size;
  for (Index c = 0; c < channels; ++c) {
    const T mean = T(stats[c].mean);
    const T scale = 1 / T(stats[c].stddev);
    for (int y = 0; y < height; ++y, crop += width) {
      T* to = out + y * channels * width + c;
      for (int x = 0; x < width; ++x)
        to[x * channels] =
            view.finish(tones[crop[view.flipped ? width - 1 - x : x]], x, y, mean, scale);
    }
  }
}

/// A `ColorView`'s team of one thread.
struct SerialTeam {
  static void each(Index count, const auto& body) {
    for (Index i = 0; i < count; ++i) body(i);
  }
  static void each(int height, int width, const auto& body) {
    for (int y = 0; y < height; ++y) {
      for (int x = 0; x < width; ++x) body(y, x);
    }
  }
  static double sum(Index count, const auto& term) {
    double total = 0;
    for (Index i = 0; i < count; ++i) total += term(i);
    return total;
  }

  /// `pass.blurred` everywhere, a tap at a time over a chunk of a padded copy.
  template <class T>
  static void blur(const formulas::BlurPass<T>& pass) {
    std::vector<T> weights{1};
    const T scale = 1 / pass.taps([&](int, T weight) { weights.push_back(weight); });
    const int reach = static_cast<int>(weights.size()) - 1;
    const Index step = pass.step;
    const Index length = pass.size * step;
    std::vector<T> padded(length + 2 * reach * step);
    T* const middle = padded.data() + reach * step;
    for (Index first = 0; first < pass.values; first += length) {
      const T* from = pass.from + first;
      std::copy_n(from, length, middle);
      for (int k = 1; k <= reach; ++k) {
        for (const int index : {-k, pass.size - 1 + k})
          std::copy_n(from + pass.mirrored(index) * step, step, middle + index * step);
      }
      constexpr Index chunk = 1024;
      for (Index begin = 0; begin < length; begin += chunk) {
        const Index count = std::min(chunk, length - begin);
        const T* in = middle + begin;
        T* out = pass.to + first + begin;
        for (Index i = 0; i < count; ++i) out[i] = scale * in[i];
        for (int k = 1; k <= reach; ++k) {
          const T weight = scale * weights[k];
#pragma omp simd
          for (Index i = 0; i < count; ++i)
            out[i] += weight * (in[i - k * step] + in[i + k * step]);
        }
      }
    }
  }
};

/// Inlined whole, so that the loops know the number of channels and vectorise.
template <int Channels, class T>
[[gnu::flatten]] void augment_color_of_view(const formulas::ImageView<T> view,
                                            const formulas::ColorRecipe recipe, RandomKey key,
                                            T* values, T* scratch) {
  const formulas::ColorView<T, SerialTeam> color_view{
      {}, values, scratch, view.size.height, view.size.width, Channels};
  color_view.augment_color(recipe, view, key);
}

Index sample_of(const ViewKeys& rows, Index row) {
  return rows.samples.data<Index>()[row % rows.samples.size()];
}

RandomKey key_of(const ViewKeys& rows, Index row) {
  const Index view = rows.first_view + row / rows.samples.size();
  return rows.key[*rows.epoch.data<Index>()][sample_of(rows, row)][view];
}

}  // namespace

void CpuBackend::augment(const ViewKeys& rows, const ViewSource& source, const Array& out) {
  const Array& images = source.images;
  if (!source.recipe.is_cropped)
    check_indices("augment", rows.samples.reshape({1, rows.samples.size(), 1}), images.shape()[0]);
  if (out.size() == 0) return;
  const Index channels = images.shape()[1];
  const formulas::Extent image = extent_of(images);
  const formulas::Extent size = extent_of(out);
  const Index plane = Index{image.height} * image.width;
  const Index values = out.size() / out.shape()[0];
  with_floating_type(out.dtype(), [&]<class T>(T) {
    parallel_ranges(out.shape()[0], 8 * values, [&](Index begin, Index end) {
      ViewRenderer<T> renderer(image, size);
      for (Index row = begin; row < end; ++row) {
        const formulas::ImageView<T> view(source.recipe, key_of(rows, row), image, size);
        const bool has_bytes = images.dtype() == DType::u8;
        if (source.recipe.is_cropped && has_bytes) {
          render_crop(view, images.data<std::uint8_t>() + row * values, source.stats,
                      out.data<T>() + row * values);
          continue;
        }
        const Index sample = source.recipe.is_cropped ? row : sample_of(rows, row);
        const auto render = [&](const auto* pixels) {
          for (Index c = 0; c < channels; ++c) {
            renderer.render(view, pixels + (sample * channels + c) * plane, T(source.stats[c].mean),
                            1 / T(source.stats[c].stddev), out.data<T>() + row * values + c,
                            channels);
          }
        };
        has_bytes ? render(images.data<std::uint8_t>()) : render(images.data<float>());
      }
    });
  });
}

void CpuBackend::augment_color(const ViewKeys& rows, const formulas::ViewRecipe& view,
                               const formulas::ColorRecipe& recipe, const Array& out) {
  if (out.size() == 0) return;
  const formulas::Extent size = extent_of(out);
  const Index values = out.size() / out.shape()[0];
  with_floating_type(out.dtype(), [&]<class T>(T) {
    parallel_ranges(out.shape()[0], 16 * values, [&](Index begin, Index end) {
      std::vector<T> scratch(values);
      for (Index row = begin; row < end; ++row) {
        const RandomKey key = key_of(rows, row);
        const auto finish =
            out.shape()[1] == 3 ? augment_color_of_view<3, T> : augment_color_of_view<1, T>;
        finish({view, key, size, size}, recipe, key, out.data<T>() + row * values, scratch.data());
      }
    });
  });
}

void CpuBackend::uniform_rows(const ViewKeys& rows, const Array& out) {
  const Index width = out.shape()[1];
  parallel_ranges(out.shape()[0], 16 * width, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      const RandomKey key = key_of(rows, row);
      for (Index i = 0; i < width; ++i) out.data<double>()[row * width + i] = key.uniform(i);
    }
  });
}

}  // namespace weft::cpu
