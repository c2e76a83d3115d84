// 3 × 3 convolutions by Winograd's F(2 × 2, 3 × 3), as in Lavin and Gray (2016): 16 multiplications
// for a square of 2 × 2 outputs, in place of 36. With d the 4 × 4 inputs under it and w the filter,
//
//   y = Aᵀ·[(G·w·Gᵀ) ∘ (Bᵀ·d·B)]·A
//
// Summed over the channels, each of the 16 points is a matmul. The matrices hold only 0, ±1 and ±½,
// so the rounding is about that of the direct sum.
#include <Eigen/Core>
#include <array>

#include "tensor/cpu/gemm/implicit.h"

namespace weft::cpu::gemm {
namespace {

using Part = Convolution::Part;
/// The channels that are transformed together.
constexpr Index group_size = 2 * lanes;
using Group = Eigen::Array<float, group_size, 1>;
template <std::size_t Size>
using Line = std::array<Group, Size>;

constexpr Index points = 16;
/// Keeps rows and planes from falling into the same sets of the cache.
constexpr Index skew = 16;

// Each multiplies a line by the matrix of its name.
constexpr auto b_transposed = [](const Line<4>& d) {
  return Line<4>{d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
};
constexpr auto g_plain = [](const Line<3>& w) {
  return Line<4>{w[0], (w[0] + w[2] + w[1]) * 0.5F, (w[0] + w[2] - w[1]) * 0.5F, w[2]};
};
constexpr auto g_transposed = [](const Line<4>& u) {
  return Line<3>{u[0] + (u[1] + u[2]) * 0.5F, (u[1] - u[2]) * 0.5F, (u[1] + u[2]) * 0.5F + u[3]};
};
constexpr auto a_plain = [](const Line<2>& y) {
  return Line<4>{y[0], y[0] + y[1], y[0] - y[1], -y[1]};
};
constexpr auto a_transposed = [](const Line<4>& m) {
  return Line<2>{m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
};

/// M·x·Mᵀ, from `source(row, column)` to `target(row, column)`, which give addresses.
template <std::size_t In>
[[gnu::flatten]] void transform(const auto& matrix, const auto& source, const auto& target) {
  using Result = decltype(matrix(Line<In>()));
  std::array<Result, In> columns;
#pragma GCC unroll 4
  for (std::size_t x = 0; x < In; ++x) {
    Line<In> column;
#pragma GCC unroll 4
    for (std::size_t y = 0; y < In; ++y) column[y] = Group::Map(source(y, x));
    columns[x] = matrix(column);
  }
#pragma GCC unroll 4
  for (std::size_t y = 0; y < std::tuple_size_v<Result>; ++y) {
    Line<In> row;
#pragma GCC unroll 4
    for (std::size_t x = 0; x < In; ++x) row[x] = columns[x][y];
    const Result result = matrix(row);
#pragma GCC unroll 4
    for (std::size_t x = 0; x < result.size(); ++x) Group::Map(target(y, x)) = result[x];
  }
}

/// A matrix [rows, channels] for each point.
struct Planes {
  float* data;
  Index rows;
  Index channels;
  bool is_packed;  ///< as `Panels`, and else row-major

  static Index size(Index rows, Index channels) {
    return points * (std::max(rows * (channels + skew), Panels::size(rows, channels)) + skew);
  }
  float* of(Index point) const { return data + point * (size(rows, channels) / points); }
  Matrix<float> matrix(Index point) const {
    return {of(point), rows, channels, channels + skew, 1};
  }
  Panels panels(Index point) const { return {of(point), rows, channels}; }
  auto at(Index row, Index channel) const {
    return [first = is_packed ? panels(0).at(row, channel) : matrix(0).at(row, channel),
            step = of(1) - data](Index y, Index x) { return first + (4 * y + x) * step; };
  }
};

/// A channels-last array, as squares of 2 × 2 pixels.
class Squares {
 public:
  explicit Squares(const Array& images)
      : channels(images.shape()[1]),
        data_(images.data<float>()),
        height_(images.shape()[2]),
        width_(images.shape()[3]),
        count_(images.shape()[0] * down() * across()) {}

  Index count() const { return count_; }

  /// The `Size` × `Size` pixels around a square. Those outside the image are `outside`.
  template <Index Size>
  // NOLINTNEXTLINE(readability-non-const-parameter)
  std::array<float*, Size * Size> pixels_of(Index square, float* outside) const {
    const Index image = square / (down() * across());
    const Index top = square / across() % down() * 2 - (Size - 2) / 2;
    const Index left = square % across() * 2 - (Size - 2) / 2;
    std::array<float*, Size * Size> pixels;
    for (Index i = 0; i < Size * Size; ++i) {
      const Index y = top + i / Size;
      const Index x = left + i % Size;
      const bool is_inside = y >= 0 && y < height_ && x >= 0 && x < width_;
      pixels[i] = is_inside ? data_ + ((image * height_ + y) * width_ + x) * channels : outside;
    }
    return pixels;
  }

  /// Into planes, from the pixels around each square and zeros beyond the image.
  template <Index Size>
  void spread(const auto& matrix, Index first, Index count, const Array& zeros,
              const Planes& planes) const {
    for (Index i = 0; i < count; ++i) {
      const auto pixels = pixels_of<Size>(first + i, zeros.data<float>());
      for (Index c = 0; c < channels; c += group_size)
        transform<Size>(
            matrix, [&](Index y, Index x) { return pixels[y * Size + x] + c; }, planes.at(i, c));
    }
  }

  /// The reverse, for the output. What lies beyond the image is written to `spare`.
  void collect(const Planes& planes, Index first, Index count, float* spare,
               const Epilogue* epilogue) const {
    for (Index i = 0; i < count; ++i) {
      const auto pixels = pixels_of<2>(first + i, spare);
      for (Index c = 0; c < channels; c += group_size)
        transform<4>(a_transposed, planes.at(i, c),
                     [&](Index y, Index x) { return pixels[y * 2 + x] + c; });
      for (float* pixel : pixels) {
        if (epilogue != nullptr && pixel != spare) epilogue->apply(pixel, 0, channels);
      }
    }
  }

  /// Part `part` of `parts` of the rows of pixels under those squares, and of the row after them.
  void prefetch(Index first, Index count, Index part, Index parts, Prefetches& prefetches) const {
    const auto start = [&](Index square) {
      const Index line = std::min(square, count_) / across();
      return (line / down() * height_ + line % down() * 2) * width_ * channels;
    };
    const Index begin = start(first + across());
    const Index size = start(first + count + across()) - begin;
    prefetches.add(data_ + begin + size * part / parts, size / parts);
  }

  Index channels;

 private:
  Index down() const { return divide_up(height_, 2); }
  Index across() const { return divide_up(width_, 2); }

  float* data_;
  Index height_;
  Index width_;
  Index count_;
};

Array zeros_for(const Geometry& g) {
  return Array::full({std::max(g.channels, g.filters)}, 0, DType::f32, Device::cpu());
}

/// `Planes` [depth, columns], packed. For the input's gradient, the filter is flipped.
Array transformed_filters(const Convolution& c, bool forward) {
  const Geometry g(c);
  const Index depth = forward ? g.channels : g.filters;
  const Index columns = forward ? g.filters : g.channels;
  Array filters = scratch({Planes::size(depth, columns)});
  const Planes planes{filters.data<float>(), depth, columns, true};
  const Index down = depth / group_size;
  constexpr Index tap_size = group_size * tile_columns + skew;
  tasks_with_scratch(
      down * divide_up(columns, tile_columns), filters.size(), 9 * tap_size,
      [&](Index task, float* taps) {
        const Index top = task % down * group_size;
        const Index left = task / down * tile_columns;
        const Index width = std::min(tile_columns, columns - left);
        for (Index tap = 0; tap < 9; ++tap) {
          const Matrix<float> matrix{c.weight.data<float>() + tap * g.channels, g.filters,
                                     g.channels, 9 * g.channels, 1};
          Panels{taps + (forward ? tap : 8 - tap) * tap_size, group_size, width}.pack(
              (forward ? matrix.transposed() : matrix)
                  .row_range(top, top + group_size)
                  .column_range(left, left + width));
        }
        for (Index k = 0; k < group_size; ++k) {
          for (Index j = 0; j < width; j += group_size) {
            const auto tap = [&](Index y, Index x) {
              return taps + (3 * y + x) * tap_size + k * tile_columns + j;
            };
            transform<3>(g_plain, tap, planes.at(top + k, left + j));
          }
        }
      });
  return filters;
}

/// The size of blocks of at most `most` squares, of which each thread gets as many.
Index block_of(Index squares, Index most, Index work) {
  const Index workers = threads_for(work);
  return divide_up(squares, divide_up(squares, most * workers) * workers * tile_rows) * tile_rows;
}

void convolve_pixels(const Convolution& c, bool forward, const Epilogue* epilogue, Index work) {
  const Squares source(forward ? c.input : c.output);
  const Squares target(forward ? c.output : c.input);
  const Index depth = source.channels;
  const auto pack = [&] { return transformed_filters(c, forward); };
  const Array packed = epilogue != nullptr ? c.weight.packed(as_winograd, pack) : pack();
  const Planes filters{packed.data<float>(), depth, target.channels, true};
  const Array zeros = zeros_for(Geometry(c));
  // Few enough to stay in the cache, unless the filters do not.
  const bool streams = packed.bytes() > 1 << 19;
  const Index block = block_of(source.count(), (streams ? 11 : 6) * tile_rows, work);
  const Index inputs_size = Planes::size(block, depth);
  const Index planes_size = inputs_size + Planes::size(block, target.channels);
  const Index filters_size = Panels::size(depth, target.channels);

  tasks_with_scratch(
      divide_up(source.count(), block), work, planes_size + target.channels,
      [&](Index i, float* own) {
        const Planes inputs{own, block, depth, false};
        const Planes outputs{own + inputs_size, block, target.channels, false};
        const Term term{0, 0, depth};
        const Index count = std::min(block, source.count() - i * block);
        const Index tiles = divide_up(count, tile_rows);
        Prefetches prefetches;
        source.spread<4>(b_transposed, i * block, count, zeros, inputs);
        for (Index point = 0; point < points; ++point) {
          for (Index t = 0; t < tiles; ++t) {
            prefetches.clear();
            if (streams) {
              prefetches.add(inputs.matrix(point).at((t + 1) * tile_rows, 0),
                             tile_rows * (depth + skew));
              prefetches.add(filters.of((point + 1) % points) + filters_size * t / tiles,
                             filters_size / tiles);
            }
            source.prefetch((i + 1) * block, block, point * tiles + t, points * tiles, prefetches);
            target.prefetch(i * block, block, point * tiles + t, points * tiles, prefetches);
            Tile::at(inputs.matrix(point), filters.of(point),
                     outputs.matrix(point).row_range(0, count), t * tile_rows, false)
                .compute({&term, 1}, filters.panels(point).step(), prefetches);
          }
        }
        target.collect(outputs, i * block, count, own + planes_size, epilogue);
      });
}

// The adjoint of the formula: dw = Gᵀ·[Σ (A·dy·Aᵀ) ∘ (Bᵀ·d·B)]·G
void convolve_weight(const Convolution& c, Index work) {
  const Geometry g(c);
  const Squares input(c.input);
  const Squares output(c.output);
  const Array zeros = zeros_for(g);
  const Index block = block_of(input.count(), g.channels * g.filters > 64 * 64 ? 132 : 72, work);
  const Index blocks = divide_up(input.count(), block);
  const Index parts = std::min<Index>(blocks, threads_for(work));
  const Index inputs_size = Planes::size(block, g.channels);
  const Array memory = scratch({parts, inputs_size + Planes::size(block, g.filters)});
  const Array partials = scratch({parts, Planes::size(g.filters, g.channels)});
  const auto sums_of = [&](Index part) {
    return Planes{partials.data<float>() + part * partials.shape()[1], g.filters, g.channels,
                  false};
  };
  const Index tiles = divide_up(g.filters, tile_rows);
  const bool streams = memory.bytes() / parts > 1 << 20;

  parallel_tasks(parts, work, [&](Index part) {
    float* own = memory.data<float>() + part * memory.shape()[1];
    const Planes inputs{own, block, g.channels, true};
    const Planes outputs{own + inputs_size, block, g.filters, false};
    const Planes sums = sums_of(part);
    const Index begin = blocks * part / parts;
    Prefetches prefetches;
    for (Index i = begin; i < blocks * (part + 1) / parts; ++i) {
      const Term term{0, 0, std::min(block, input.count() - i * block)};
      input.spread<4>(b_transposed, i * block, term.depth, zeros, inputs);
      output.spread<2>(a_plain, i * block, term.depth, zeros, outputs);
      for (Index point = 0; point < points; ++point) {
        for (Index t = 0; t < tiles; ++t) {
          prefetches.clear();
          prefetches.add(sums.matrix(point).at((t + 1) * tile_rows, 0),
                         tile_rows * (g.channels + skew));
          for (const Planes& planes : {inputs, outputs}) {
            const Index size = (planes.of(1) - planes.data) / tiles;
            if (streams && point + 1 < points)
              prefetches.add(planes.of(point + 1) + t * size, size);
          }
          input.prefetch((i + 1) * block, block, point * tiles + t, points * tiles, prefetches);
          output.prefetch((i + 1) * block, block, point * tiles + t, points * tiles, prefetches);
          Tile::at(outputs.matrix(point).transposed(), inputs.of(point), sums.matrix(point),
                   t * tile_rows, i > begin)
              .compute({&term, 1}, inputs.panels(point).step(), prefetches);
        }
      }
    }
  });

  parallel_tasks(g.filters, partials.size(), [&](Index filter) {
    for (Index channel = 0; channel < g.channels; channel += group_size) {
      const auto total = sums_of(0).at(filter, channel);
      for (Index part = 1; part < parts; ++part) {
        const auto other = sums_of(part).at(filter, channel);
        for (Index i = 0; i < points; ++i) Group::Map(total(0, i)) += Group::Map(other(0, i));
      }
      transform<4>(g_transposed, total, [&](Index y, Index x) {
        return c.weight.data<float>() + (filter * 9 + 3 * y + x) * g.channels + channel;
      });
    }
  });
}

}  // namespace

bool suits_winograd(const Convolution& convolution) {
  const Geometry g(convolution);
  const auto suits = [](const Axis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.padding == 1 && axis.dilation == 1 &&
           axis.input >= 4;
  };
  // With fewer channels or squares, the transforms cost more than they save. In bf16, they round
  // too much.
  return convolution.input.dtype() == DType::f32 && suits(g.y) && suits(g.x) &&
         g.channels % group_size == 0 && g.filters % group_size == 0 &&
         std::min(g.channels, g.filters) >= 32 && Squares(convolution.input).count() >= 128;
}

void convolve_by_winograd(const Convolution& convolution, Part unknown, const Epilogue* epilogue) {
  const Index work = Geometry(convolution).multiplications() / multiplications_per_element;
  unknown == Part::weight ? convolve_weight(convolution, work)
                          : convolve_pixels(convolution, unknown == Part::output, epilogue, work);
}

}  // namespace weft::cpu::gemm
