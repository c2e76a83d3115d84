// Group norm on [images, channels, pixels], in either layout. The first pass over a block of
// channels sums each of them, and the second, from the cache, writes the result.
#include <array>
#include <numeric>
#include <vector>

#include "tensor/cpu/cpu_backend.h"
#include "tensor/cpu/parallel.h"
#include "tensor/kernels/dispatch.h"

namespace weft::cpu {
namespace {

/// Adjacent groups of one image. If channels are last, it has as many as the threads allow.
struct Block {
  Index start;  // among all elements
  Index first;  // its first channel
  Index image;
  Index channels;
  Index pixels;
  Index group_size;  // in channels
  Index pixel_step;
  bool is_channels_last;

  Index first_element(Index c) const { return start + (is_channels_last ? c : c * pixels); }

  /// Calls `body(channel, element)` in memory order.
  void for_each(const auto& body) const {
    for (Index pixel = 0; is_channels_last && pixel < pixels; ++pixel) {
#pragma omp simd
      for (Index c = 0; c < channels; ++c) body(c, start + pixel * pixel_step + c);
    }
    for (Index c = 0; !is_channels_last && c < channels; ++c) {
#pragma omp simd
      for (Index pixel = 0; pixel < pixels; ++pixel) body(c, start + c * pixels + pixel);
    }
  }

  /// For each channel, the sum of a(channel, element) and that of a · b.
  std::array<std::vector<double>, 2> sums(const auto& a, const auto& b) const {
    std::array totals{std::vector<double>(channels), std::vector<double>(channels)};
    if (is_channels_last) {
      for_each([=, plain = totals[0].data(), products = totals[1].data()](Index c, Index i) {
        const double left = a(c, i);
        const double right = b(c, i);
        plain[c] += left;
        products[c] += left * right;
      });
      return totals;
    }
    for (Index c = 0; c < channels; ++c) {
      constexpr Index width = 16;  // of independent sums
      std::array<double, width> plains{};
      std::array<double, width> products{};
      const Index end = first_element(c) + pixels;
      Index i = first_element(c);
      for (; i + width <= end; i += width) {
#pragma omp simd
        for (Index lane = 0; lane < width; ++lane) {
          plains[lane] += a(c, i + lane);
          products[lane] += a(c, i + lane) * b(c, i + lane);
        }
      }
      double plain = std::reduce(plains.begin(), plains.end());
      double product = std::reduce(products.begin(), products.end());
      for (; i < end; ++i) {
        plain += a(c, i);
        product += a(c, i) * b(c, i);
      }
      totals[0][c] = plain;
      totals[1][c] = product;
    }
    return totals;
  }

  /// Replaces each channel's sum by the mean over its group's elements.
  void average(std::vector<double>& sums) const {
    for (auto group = sums.begin(); group != sums.end(); group += group_size) {
      const double total = std::accumulate(group, group + group_size, 0.0);
      std::fill_n(group, group_size, total / static_cast<double>(group_size * pixels));
    }
  }
};

void for_each_block(const Array& x, Index groups, const auto& body) {
  const bool is_channels_last = !x.is_laid_out(row_major(3));
  const Index images = x.shape()[0];
  const Index parts = is_channels_last ? std::gcd(groups, divide_up(threads(), images)) : groups;
  const Index channels = x.shape()[1] / parts;
  parallel_tasks(images * parts, 4 * x.size(), [&](Index i) {
    const Index first = i % parts * channels;
    body(Block{i / parts * (x.size() / images) + first * (is_channels_last ? 1 : x.shape()[2]),
               first, i / parts, channels, x.shape()[2], x.shape()[1] / groups, x.shape()[1],
               is_channels_last});
  });
}

/// For each channel, its group's mean and 1 / √(variance + eps). The sums are about the group's
/// first element, so that data far from zero keeps its accuracy.
template <class T>
std::array<std::vector<double>, 2> statistics(Block block, const T* x, double eps) {
  const Index channels = block.channels;
  if (!block.is_channels_last) {  // the one group is summed as a single long channel
    block.pixels *= channels;
    block.channels = block.group_size = 1;
  }
  std::vector<double> origins(block.channels);
  for (Index c = 0; c < block.channels; c += block.group_size)
    std::fill_n(&origins[c], block.group_size, x[block.first_element(c)]);
  const auto offset = [=, origin = origins.data()](Index c, Index i) { return x[i] - origin[c]; };
  auto result = block.sums(offset, offset);
  auto& [mean, scale] = result;
  block.average(mean);
  block.average(scale);
  for (Index c = 0; c < block.channels; ++c) {
    scale[c] = 1 / std::sqrt(formulas::positive_part(scale[c] - mean[c] * mean[c]) + eps);
    mean[c] += origins[c];
  }
  for (std::vector<double>& values : result) values.resize(channels, values.front());
  return result;
}

/// A `formulas::Normalizer` for each channel, with each field contiguous so that loops vectorise.
template <class T>
struct Lines {
  explicit Lines(Index channels) : centre(channels), scale(channels), shift(channels) {}

  std::vector<T> centre;
  std::vector<T> scale;
  std::vector<T> shift;

  void set(Index c, double mean, double slope, double intercept) {
    const auto line = formulas::Normalizer<T>::from(mean, slope, intercept);
    centre[c] = line.centre;
    scale[c] = line.scale;
    shift[c] = line.shift;
  }
  auto function() const {
    return [centres = centre.data(), scales = scale.data(), shifts = shift.data()](Index c, T x) {
      return (x - centres[c]) * scales[c] + shifts[c];
    };
  }
};

template <class T>
double of_channel(const Array& parameter, Index channel, double otherwise) {
  return parameter.defined() ? parameter.data<T>()[channel] : otherwise;
}

}  // namespace

void CpuBackend::group_norm(const LayerNormalization& norm, std::int64_t groups, const Array& x,
                            const Array& out) {
  with_floating_type(x.dtype(), [&]<class T>(T) {
    for_each_block(x, groups, [&, from = x.data<T>(), to = out.data<T>()](const Block& block) {
      const auto [mean, scale] = statistics(block, from, norm.norm.eps);
      Lines<T> lines(block.channels);
      for (Index c = 0; c < block.channels; ++c) {
        lines.set(c, mean[c], scale[c] * of_channel<T>(norm.weight, block.first + c, 1),
                  of_channel<T>(norm.bias, block.first + c, 0));
      }
      block.for_each([=, line = lines.function()](Index c, Index i) { to[i] = line(c, from[i]); });
    });
  });
}

void CpuBackend::group_norm_backward(const LayerNormalization& norm, std::int64_t groups,
                                     const Array& x, const Array& gradient, const Array& out,
                                     const Array& sums) {
  with_floating_type(x.dtype(), [&]<class T>(T) {
    for_each_block(x, groups, [&, from = x.data<T>(), to = out.data<T>()](const Block& block) {
      const T* g = gradient.data<T>();
      const auto [mean, scale] = statistics(block, from, norm.norm.eps);
      auto [plain, weighted] =
          block.sums([=](Index /*c*/, Index i) { return double{g[i]}; },
                     [=, centre = mean.data()](Index c, Index i) { return from[i] - centre[c]; });
      double* own = sums.data<double>() + block.image * x.shape()[1] + block.first;
      std::vector<T> factors(block.channels);
      for (Index c = 0; c < block.channels; ++c) {
        weighted[c] *= scale[c];
        own[c] = plain[c];
        own[sums.size() / 2 + c] = weighted[c];
        const double factor = scale[c] * of_channel<T>(norm.weight, block.first + c, 1);
        factors[c] = T(factor);
        plain[c] *= factor;
        weighted[c] *= factor;
      }
      block.average(plain);
      block.average(weighted);
      Lines<T> lines(block.channels);
      for (Index c = 0; c < block.channels; ++c)
        lines.set(c, mean[c], weighted[c] * scale[c], plain[c]);
      block.for_each([=, factor = factors.data(), line = lines.function()](Index c, Index i) {
        to[i] = g[i] * factor[c] - line(c, from[i]);
      });
    });
  });
}

}  // namespace weft::cpu
