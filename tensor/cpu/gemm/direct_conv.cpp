// Direct convolution as an implicit GEMM, with no im2col. Pixels are grouped by the taps that meet
// the image, so nothing is multiplied by the padding or by the gaps of a stride.
#include <memory>

#include "tensor/compute.h"
#include "tensor/cpu/gemm/implicit.h"

namespace weft::cpu::gemm {
namespace {

using Part = Convolution::Part;

/// Evenly spaced pixels of the target along one axis, which the same taps join to the source.
struct Run {
  Index first;
  Index count;
  std::vector<std::pair<Index, Index>> taps;  ///< each with its source pixel for the first
};

/// Forward, the target is the output and the source the input. Backward, the two swap.
std::vector<Run> runs_along(const Axis& axis, bool forward) {
  std::vector<Run> runs;
  const Index step = forward ? 1 : axis.stride;
  const Index size = forward ? axis.output : axis.input;
  for (Index phase = 0; phase < std::min(step, size); ++phase) {
    for (Index pixel = phase; pixel < size; pixel += step) {
      Run run{pixel, 1, {}};
      for (Index tap = 0; tap < axis.kernel; ++tap) {
        const Index strided = pixel + axis.padding - tap * axis.dilation;
        const bool is_hit =
            strided >= 0 && strided % axis.stride == 0 && strided / axis.stride < axis.output;
        const Index source = forward  ? axis.source(pixel, tap)
                             : is_hit ? strided / axis.stride
                                      : -1;
        if (source >= 0) run.taps.emplace_back(tap, source);
      }
      const auto tap_of = [](const auto& pair) { return pair.first; };
      if (pixel > phase && std::ranges::equal(run.taps, runs.back().taps, {}, tap_of, tap_of)) {
        ++runs.back().count;
      } else {
        runs.push_back(std::move(run));
      }
    }
  }
  return runs;
}

/// Adds a term, as part of the last one if it continues where that ends.
void append(std::vector<Term>& terms, const Term& term) {
  if (!terms.empty() && terms.back().a + terms.back().depth == term.a &&
      terms.back().b + terms.back().depth == term.b) {
    terms.back().depth += term.depth;
  } else {
    terms.push_back(term);
  }
}

/// A row for each pixel of the target. B has the source's channels for each tap in turn.
std::vector<RowGroup> row_groups(const Convolution& c, bool forward) {
  const Geometry g(c);
  const Shape& source = (forward ? c.input : c.output).shape();
  const Shape& target = (forward ? c.output : c.input).shape();
  const auto loop = [&](const Run& run, const Axis& axis, Index source_step, Index target_step) {
    return RowGroup::Loop{run.count, source_step * (forward ? axis.stride : 1),
                          target_step * (forward ? 1 : axis.stride)};
  };
  std::vector<RowGroup> groups;
  const std::vector<Run> across = runs_along(g.x, forward);
  for (const Run& y : runs_along(g.y, forward)) {
    for (const Run& x : across) {
      RowGroup& group = groups.emplace_back();
      group.loops = {
          RowGroup::Loop{g.images, source.elements() / g.images, target.elements() / g.images},
          loop(y, g.y, source[3] * source[1], target[3] * target[1]),
          loop(x, g.x, source[1], target[1])};
      group.out = (y.first * target[3] + x.first) * target[1];
      for (const auto& [y_tap, row] : y.taps) {
        for (const auto& [x_tap, column] : x.taps)
          append(group.terms, {(row * source[3] + column) * source[1],
                               (y_tap * g.x.kernel + x_tap) * source[1], source[1]});
      }
    }
  }
  return groups;
}

/// Whether the bf16 channels that are summed pair up. If not, as for three colours, they are
/// widened.
bool channels_pair_up(const Convolution& c, bool forward) {
  return pairs_up(forward ? c.input : c.output, 1) && (!forward || pairs_up(c.weight, 1));
}

/// The words in a row of A.
Index depth_of(const Convolution& c, bool forward) {
  const Geometry g(c);
  const bool in_pairs = c.input.dtype() == DType::bf16 && channels_pair_up(c, forward);
  return g.taps() * (forward ? g.channels : g.filters) / (in_pairs ? 2 : 1);
}

/// The output from the input, or the input's gradient from the output's.
void convolve_pixels(const Convolution& c, bool forward, const Epilogue* epilogue,
                     bool add = false) {
  const Geometry g(c);
  const Index depth = depth_of(c, forward);
  const Index columns = forward ? g.filters : g.channels;
  const auto operand = [&](const Array& x) {
    return channels_pair_up(c, forward) ? x : x.to(DType::f32);
  };
  const auto pack = [&] {
    Array packed = scratch({Panels::size(depth, columns)});
    const Panels panels{packed.data<float>(), depth, columns};
    const Array weight = operand(c.weight.to(c.input.dtype())
                                     .permute(channels_last(4))
                                     .reshape({1, g.filters, g.taps() * g.channels}));
    if (forward) panels.pack_in_parallel(weight.transpose(1, 2));
    for (Index tap = 0; tap < g.taps() && !forward; ++tap)
      panels.pack_in_parallel(weight.slice(2, tap * g.channels, (tap + 1) * g.channels),
                              tap * depth / g.taps());
    return packed;
  };
  const Array source = operand(forward ? c.input : c.output);
  const Packing layout = source.dtype() == DType::bf16    ? as_pairs
                         : c.input.dtype() == DType::bf16 ? as_rounded_panels
                                                          : as_panels;
  const Array packed = epilogue != nullptr ? c.weight.packed(layout, pack) : pack();
  multiply(Elements::of(source), row_groups(c, forward), {packed.data<float>(), depth, columns},
           {Elements::of(forward ? c.output : c.input), nullptr, epilogue, add});
}

/// `sum` is in f32, and has the weight's layout.
void convolve_weight(const Convolution& c, const Array& sum) {
  const Geometry g(c);
  std::vector<RowGroup> groups = row_groups(c, /*forward=*/true);
  const Index depth = g.taps() * g.channels;
  const auto weight = Matrix<float>::row_major(sum.data<float>(), g.filters, depth);
  // With one tap, the two operands can swap, and the result then has the weight's layout. That is
  // worth it unless the result is tall, narrow and small.
  if (g.taps() == 1 && groups.size() == 1 && groups[0].terms.size() == 1 &&
      g.channels >= std::min<Index>(g.filters, 256)) {
    RowGroup& group = groups[0];
    for (RowGroup::Loop& loop : group.loops) std::swap(loop.a_step, loop.out_step);
    group.out = group.terms[0].a;
    group.terms[0] = {0, 0, g.filters};
    return multiply_transposed(Elements::of(c.output), groups, Elements::of(c.input), weight);
  }
  const Array transposed = scratch({depth, g.filters});
  const auto result = Matrix<float>::row_major(transposed.data<float>(), depth, g.filters);
  multiply_transposed(Elements::of(c.input), groups, Elements::of(c.output), result);
  parallel_tasks(divide_up(g.filters, 32), transposed.size(), [&](Index task) {
    const Index end = std::min(32 * task + 32, g.filters);
    for (Index left = 0; left < depth; left += 64) {
      const Index right = std::min(left + 64, depth);
      copy_transposed(result.row_range(left, right).column_range(32 * task, end).transposed(),
                      weight.at(32 * task, left), depth);
    }
  });
}

}  // namespace

bool can_convolve(const Convolution& convolution, Part unknown) {
  const Geometry g(convolution);
  if (convolution.input.dtype() == DType::bf16 && unknown != Part::weight &&
      depth_of(convolution, unknown == Part::output) > most_narrowed_depth)
    return false;
  return convolution.groups == 1 && (unknown == Part::input ? g.channels : g.filters) >= lanes;
}

bool add_input_gradient(const Convolution& convolution) {
  // With one block, the sum has the bits that a separate addition would give.
  const Geometry g(convolution);
  if (!can_convolve(convolution, Part::input) || suits_winograd(convolution) ||
      (convolution.input.dtype() == DType::f32 && g.taps() * g.filters > block_depth))
    return false;
  convolve_pixels(convolution, /*forward=*/false, nullptr, /*add=*/true);
  return true;
}

bool convolve(const Convolution& convolution, Part unknown, const Normalization* norm) {
  if (!can_convolve(convolution, unknown)) return false;
  const auto epilogue =
      norm != nullptr ? std::make_unique<Epilogue>(*norm, convolution.output) : nullptr;
  if (suits_winograd(convolution)) {
    convolve_by_winograd(convolution, unknown, epilogue.get());
  } else if (unknown == Part::weight) {
    const Array& weight = convolution.weight;
    const bool narrows = weight.dtype() == DType::bf16;
    const Array sum =
        narrows ? Array::empty(weight.shape(), channels_last(4), DType::f32, Device::cpu())
                : weight;
    convolve_weight(convolution, sum);
    if (narrows) copy_into(sum, weight);
  } else {
    convolve_pixels(convolution, unknown == Part::output, epilogue.get());
  }
  return true;
}

}  // namespace weft::cpu::gemm
