// Direct convolution, with no im2col. A tile's rows are the same pixel of several images, so they
// all meet the padding at the same taps, and those taps are left out of the sum.
#include <vector>

#include "tensor/cpu/gemm/microkernel.h"

namespace weft::cpu::gemm {
namespace {

using Part = Convolution::Part;
using Terms = std::vector<Term>;

/// Calls `body(input pixel, tap, output pixel)` wherever a tap joins two pixels.
void for_each_tap(const Geometry& g, const auto& body) {
  for (Index pixel = 0; pixel < g.output_pixels(); ++pixel) {
    for (Index tap = 0; tap < g.taps(); ++tap) {
      const Index y = g.y.source(pixel / g.x.output, tap / g.x.kernel);
      const Index x = g.x.source(pixel % g.x.output, tap % g.x.kernel);
      if (y >= 0 && x >= 0) body(y * g.x.input + x, tap, pixel);
    }
  }
}

/// Adds a term, as part of the last one if it continues where that ends.
void append(Terms& terms, const Term& term) {
  if (!terms.empty() && terms.back().a + terms.back().depth == term.a &&
      terms.back().b + terms.back().depth * tile_columns == term.b) {
    terms.back().depth += term.depth;
  } else {
    terms.push_back(term);
  }
}

/// The output from the input, or the input's gradient from the output's. Either way a pixel of the
/// target is a sum over taps, of a pixel of the source times that tap's matrix.
void convolve_pixels(const Convolution& c, Part unknown) {
  const Geometry g(c);
  const bool forward = unknown == Part::output;
  const Array& source = forward ? c.input : c.output;
  const Array& target = forward ? c.output : c.input;
  const Index depth = source.shape()[1];
  const Index width = target.shape()[1];
  const Index source_step = source.size() / g.images;
  const Index target_step = target.size() / g.images;

  const Index panel_step = g.taps() * depth * tile_columns;
  const Array panels = packed_taps(c, forward);

  std::vector<Terms> terms(target_step / width);
  for_each_tap(g, [&](Index input, Index tap, Index output) {
    append(terms[forward ? output : input],
           {(forward ? input : output) * depth, tap * depth * tile_columns, depth});
  });

  const Index lines = target.shape()[2];
  const Index line = target.shape()[3];
  const Index work = g.multiplications() / multiplications_per_element;
  parallel_tasks(divide_up(g.images, tile_rows) * lines, work, [&](Index task) {
    const Index image = task / lines * tile_rows;
    const Index first = task % lines * line;
    for (Index panel = 0; panel < width / tile_columns; ++panel) {
      for (Index pixel = first; pixel < first + line; ++pixel) {
        float* out = target.data<float>() + image * target_step + pixel * width;
        compute({source.data<float>() + image * source_step, source_step, 1,
                 panels.data<float>() + panel * panel_step, out + panel * tile_columns, target_step,
                 false},
                g.images - image, terms[pixel]);
      }
    }
  });
}

/// The weight's gradient. A tap's matrix is a sum over pixels and images, so a few images at a time
/// are packed with the image as the innermost step of that sum.
class WeightGradient {
 public:
  static constexpr Index group = 8;
  static constexpr Index padded_rows = 8;  // a tile's filters, in 32 bytes

  explicit WeightGradient(const Convolution& convolution)
      : c_(convolution),
        g_(convolution),
        input_panel_(g_.input_pixels() * group * tile_columns),
        output_panel_(g_.output_pixels() * group * padded_rows),
        inputs_size_(g_.channels / tile_columns * input_panel_) {}

  Index scratch_size() const {
    return inputs_size_ + divide_up(g_.filters, tile_rows) * output_panel_;
  }

  /// The terms of each tap, for a group of `images`.
  std::vector<Terms> terms(Index images) const {
    std::vector<Terms> by_tap(g_.taps());
    for_each_tap(g_, [&](Index input, Index tap, Index output) {
      by_tap[tap].push_back({output * group * padded_rows, input * group * tile_columns, images});
    });
    return by_tap;
  }

  void add_group(Index first, const std::vector<Terms>& terms, float* scratch, float* sum,
                 bool add) const {
    float* inputs = scratch;
    float* outputs = scratch + inputs_size_;
    for (Index image = first; image < std::min(first + group, g_.images); ++image) {
      pack_image(image, inputs, outputs);
    }
    for (Index panel = 0; panel < g_.channels / tile_columns; ++panel) {
      for (Index tap = 0; tap < g_.taps(); ++tap) {
        for (Index filter = 0; filter < g_.filters; filter += tile_rows) {
          float* out = sum + (filter * g_.taps() + tap) * g_.channels + panel * tile_columns;
          compute({outputs + filter / tile_rows * output_panel_, 1, padded_rows,
                   inputs + panel * input_panel_, out, g_.taps() * g_.channels, add},
                  g_.filters - filter, terms[tap]);
        }
      }
    }
  }

 private:
  void pack_image(Index image, float* inputs, float* outputs) const {
    const float* input = c_.input.data<float>() + image * g_.input_pixels() * g_.channels;
    for (Index pixel = 0; pixel < g_.input_pixels(); ++pixel) {
      float* to = inputs + (pixel * group + image % group) * tile_columns;
      for (Index c = 0; c < g_.channels; c += tile_columns, to += input_panel_) {
        std::memcpy(to, input + pixel * g_.channels + c, tile_columns * sizeof(float));
      }
    }
    const float* output = c_.output.data<float>() + image * g_.output_pixels() * g_.filters;
    for (Index pixel = 0; pixel < g_.output_pixels(); ++pixel, output += g_.filters) {
      float* to = outputs + (pixel * group + image % group) * padded_rows;
      Index filter = 0;
      for (; filter + padded_rows <= g_.filters; filter += tile_rows, to += output_panel_) {
        std::memcpy(to, output + filter, padded_rows * sizeof(float));
      }
      for (Index i = 0; filter + i < g_.filters; ++i) to[i] = output[filter + i];
    }
  }

  const Convolution& c_;
  Geometry g_;
  Index input_panel_;
  Index output_panel_;
  Index inputs_size_;
};

void convolve_weight(const Convolution& c) {
  const Geometry g(c);
  const WeightGradient gradient(c);
  const Index groups = divide_up(g.images, WeightGradient::group);
  const std::vector<Terms> whole = gradient.terms(WeightGradient::group);
  const std::vector<Terms> last = gradient.terms(g.images - (groups - 1) * WeightGradient::group);

  const Index work = g.multiplications() / multiplications_per_element;
  const Index parts = std::min<Index>(groups, threads_for(work));
  const Array packed = scratch({parts, gradient.scratch_size()});
  const Array partials = scratch({1, parts, c.weight.size()});
  parallel_tasks(parts, work, [&](Index part) {
    const Index begin = groups * part / parts;
    for (Index i = begin; i < groups * (part + 1) / parts; ++i) {
      gradient.add_group(i * WeightGradient::group, i + 1 < groups ? whole : last,
                         packed.data<float>() + part * gradient.scratch_size(),
                         partials.data<float>() + part * c.weight.size(), i > begin);
    }
  });
  sum_weight_gradients(partials, c.weight);
}

bool fills_panels(const Convolution& convolution) {
  const Geometry g(convolution);
  return convolution.groups == 1 && g.y.dilation == 1 && g.x.dilation == 1 &&
         g.channels % tile_columns == 0 && g.filters % tile_columns == 0;
}

}  // namespace

Array packed_taps(const Convolution& convolution, bool forward) {
  const Geometry g(convolution);
  const Index depth = forward ? g.channels : g.filters;
  const Index width = forward ? g.filters : g.channels;
  Array panels = scratch({width / tile_columns, g.taps(), depth, tile_columns});
  parallel_tasks(g.taps(), panels.size(), [&](Index tap) {
    const Matrix<float> matrix{convolution.weight.data<float>() + tap * g.channels, g.filters,
                               g.channels, g.taps() * g.channels, 1};
    pack(forward ? matrix.transposed() : matrix, panels.data<float>() + tap * depth * tile_columns,
         g.taps() * depth * tile_columns);
  });
  return panels;
}

bool can_convolve_directly(const Convolution& convolution) {
  return fills_panels(convolution) && Geometry(convolution).images >= 2 * tile_rows;
}

bool convolve(const Convolution& convolution, Part unknown) {
  if (fills_panels(convolution) && convolve_by_winograd(convolution, unknown)) return true;
  if (!can_convolve_directly(convolution)) return false;
  unknown == Part::weight ? convolve_weight(convolution) : convolve_pixels(convolution, unknown);
  return true;
}

}  // namespace weft::cpu::gemm
