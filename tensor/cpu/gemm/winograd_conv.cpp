// 3 × 3 convolutions by Winograd's F(2 × 2, 3 × 3), as in Lavin and Gray (2016): 16 multiplications
// for a square of 2 × 2 outputs, in place of 36. With d the 4 × 4 inputs under it and w the filter,
//
//   y = Aᵀ·[(G·w·Gᵀ) ∘ (Bᵀ·d·B)]·A
//
// Summed over the channels, each of the 16 points is a matmul. The matrices hold only 0, ±1 and ±½,
// so the rounding is about that of the direct sum.
#include <Eigen/Core>
#include <array>

#include "tensor/cpu/gemm/microkernel.h"

namespace weft::cpu::gemm {
namespace {

using Part = Convolution::Part;
/// The channels of one panel.
using Group = Eigen::Array<float, tile_columns, 1>;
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

/// A matrix [squares, channels] for each point.
struct Planes {
  float* data;
  Index point_step;
  Index square_step;
  Index group_step;

  static Index size(Index squares, Index channels) {
    return points * (squares * (channels + skew) + skew);
  }
  static Planes in_rows(float* data, Index squares, Index channels) {
    return {data, size(squares, channels) / points, channels + skew, tile_columns};
  }
  static Planes in_panels(float* data, Index squares, Index channels) {
    return {data, size(squares, channels) / points, tile_columns, squares * tile_columns};
  }

  float* of(Index point) const { return data + point * point_step; }
  auto at(Index square, Index group) const {
    return [first = data + square * square_step + group * group_step, step = point_step](
               Index y, Index x) { return first + (4 * y + x) * step; };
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

  /// Calls `body(a square's index from first on, group, its pixels)`. Those are `Size` × `Size`,
  /// around the square. For one that is outside the image, the address is `outside`.
  template <Index Size>
  void for_each(Index first, Index count, std::span<float> outside, const auto& body) const {
    for (Index square = first; square < first + count; ++square) {
      const Index image = square / (down() * across());
      const Index top = square / across() % down() * 2 - (Size - 2) / 2;
      const Index left = square % across() * 2 - (Size - 2) / 2;
      std::array<float*, Size * Size> pixels;
      for (Index i = 0; i < Size * Size; ++i) {
        const Index y = top + i / Size;
        const Index x = left + i % Size;
        const bool is_inside = y >= 0 && y < height_ && x >= 0 && x < width_;
        pixels[i] =
            is_inside ? data_ + ((image * height_ + y) * width_ + x) * channels : outside.data();
      }
      for (Index group = 0; group < channels / tile_columns; ++group) {
        body(square - first, group,
             [&](Index y, Index x) { return pixels[y * Size + x] + group * tile_columns; });
      }
    }
  }

  /// Into planes, from the pixels around each square and zeros beyond the image.
  template <Index Size>
  void spread(const auto& matrix, Index first, Index count, const Array& zeros,
              const Planes& planes) const {
    for_each<Size>(first, count, std::span(zeros.data<float>(), channels),
                   [&](Index square, Index group, auto pixels) {
                     transform<Size>(matrix, pixels, planes.at(square, group));
                   });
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

/// [points, panels, depth, tile_columns]. For the input's gradient, the filter is flipped.
Array transformed_filters(const Convolution& c, bool forward) {
  const Array taps = packed_taps(c, forward);
  const Index depth = taps.shape()[2];
  Array filters = scratch({points, taps.shape()[0] * depth * tile_columns + skew});
  const Planes planes{filters.data<float>(), filters.shape()[1], tile_columns,
                      depth * tile_columns};
  parallel_tasks(taps.shape()[0], filters.size(), [&](Index panel) {
    for (Index k = 0; k < depth; ++k) {
      const auto tap = [&](Index y, Index x) {
        const Index number = forward ? 3 * y + x : 8 - 3 * y - x;
        return taps.data<float>() + ((panel * 9 + number) * depth + k) * tile_columns;
      };
      transform<3>(g_plain, tap, planes.at(k, panel));
    }
  });
  return filters;
}

void convolve_pixels(const Convolution& c, bool forward, Index work) {
  const Squares source(forward ? c.input : c.output);
  const Squares target(forward ? c.output : c.input);
  const Array filters = transformed_filters(c, forward);
  const Array zeros = zeros_for(Geometry(c));
  const Index depth = source.channels;
  // Few enough to stay in the cache, unless the filters do not.
  const Index block = (filters.bytes() > 1 << 19 ? 11 : 4) * tile_rows;
  const Index blocks = divide_up(source.count(), block);
  const Index inputs_size = Planes::size(block, depth);
  const Index planes_size = inputs_size + Planes::size(block, target.channels);

  tasks_with_scratch(blocks, work, planes_size + target.channels, [&](Index i, float* own) {
    const Planes inputs = Planes::in_rows(own, block, depth);
    const Planes outputs = Planes::in_rows(own + inputs_size, block, target.channels);
    const Term term{0, 0, depth};
    const Index count = std::min(block, source.count() - i * block);
    source.spread<4>(b_transposed, i * block, count, zeros, inputs);
    for (Index point = 0; point < points; ++point) {
      for (Index column = 0; column < target.channels; column += tile_columns) {
        const float* panel = filters.data<float>() + point * filters.shape()[1] + column * depth;
        for (Index row = 0; row < count; row += tile_rows) {
          compute(
              {inputs.of(point) + row * inputs.square_step, inputs.square_step, 1, panel,
               outputs.of(point) + row * outputs.square_step + column, outputs.square_step, false},
              count - row, {&term, 1});
        }
      }
    }
    target.for_each<2>(i * block, count, std::span(own + planes_size, target.channels),
                       [&](Index square, Index group, auto pixels) {
                         transform<4>(a_transposed, outputs.at(square, group), pixels);
                       });
  });
}

// The adjoint of the formula: dw = Gᵀ·[Σ (A·dy·Aᵀ) ∘ (Bᵀ·d·B)]·G
void convolve_weight(const Convolution& c, Index work) {
  const Geometry g(c);
  const Squares input(c.input);
  const Squares output(c.output);
  const Array zeros = zeros_for(g);
  const Index block = g.channels * g.filters > 64 * 64 ? 128 : 48;
  const Index blocks = divide_up(input.count(), block);
  const Index parts = std::min<Index>(blocks, threads_for(work));
  const Index inputs_size = Planes::size(block, g.channels);
  const Array memory = scratch({parts, inputs_size + Planes::size(block, g.filters)});
  const Array partials = scratch({parts, Planes::size(g.filters, g.channels)});
  const auto sums_of = [&](Index part) {
    return Planes::in_panels(partials.data<float>() + part * partials.shape()[1], g.filters,
                             g.channels);
  };

  parallel_tasks(parts, work, [&](Index part) {
    float* own = memory.data<float>() + part * memory.shape()[1];
    const Planes inputs = Planes::in_panels(own, block, g.channels);
    const Planes outputs = Planes::in_rows(own + inputs_size, block, g.filters);
    const Planes sums = sums_of(part);
    const Index begin = blocks * part / parts;
    for (Index i = begin; i < blocks * (part + 1) / parts; ++i) {
      const Term term{0, 0, std::min(block, input.count() - i * block)};
      input.spread<4>(b_transposed, i * block, term.depth, zeros, inputs);
      output.spread<2>(a_plain, i * block, term.depth, zeros, outputs);
      for (Index point = 0; point < points; ++point) {
        for (Index group = 0; group < g.channels / tile_columns; ++group) {
          for (Index filter = 0; filter < g.filters; filter += tile_rows) {
            compute({outputs.of(point) + filter, 1, outputs.square_step,
                     inputs.of(point) + group * inputs.group_step,
                     sums.of(point) + group * sums.group_step + filter * tile_columns, tile_columns,
                     i > begin},
                    g.filters - filter, {&term, 1});
          }
        }
      }
    }
  });

  parallel_tasks(g.channels / tile_columns, partials.size(), [&](Index group) {
    for (Index filter = 0; filter < g.filters; ++filter) {
      const auto total = sums_of(0).at(filter, group);
      for (Index part = 1; part < parts; ++part) {
        const auto other = sums_of(part).at(filter, group);
        for (Index i = 0; i < points; ++i) Group::Map(total(0, i)) += Group::Map(other(0, i));
      }
      transform<4>(g_transposed, total, [&](Index y, Index x) {
        return c.weight.data<float>() + (filter * 9 + 3 * y + x) * g.channels +
               group * tile_columns;
      });
    }
  });
}

}  // namespace

bool convolve_by_winograd(const Convolution& convolution, Part unknown) {
  const Geometry g(convolution);
  const auto suits = [](const auto& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.padding == 1 && axis.input >= 4;
  };
  // With fewer channels or squares, the transforms cost more than they save.
  if (!suits(g.y) || !suits(g.x) || std::min(g.channels, g.filters) < 32 ||
      Squares(convolution.input).count() < 128)
    return false;
  const Index work = g.multiplications() / multiplications_per_element;
  unknown == Part::weight ? convolve_weight(convolution, work)
                          : convolve_pixels(convolution, unknown == Part::output, work);
  return true;
}

}  // namespace weft::cpu::gemm
