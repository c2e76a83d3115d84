// Batch normalisation on [rows, channels]. Each kernel takes a block of rows at a time, and walks
// down it in strips of channels that are narrow enough to keep their numbers in registers.
#include <array>
#include <vector>

#include "tensor/cpu/cpu_backend.h"
#include "tensor/cpu/parallel.h"
#include "tensor/kernels/dispatch.h"

namespace weft::cpu {
namespace {

using formulas::Normalizer;

/// Sums within a block are in the data's dtype, which is accurate for so few terms. Sums across
/// blocks are in f64.
constexpr Index block_rows = 32;
/// The rows that share a pair of f64 sums. It is fixed, so that no thread count changes the result.
constexpr Index chunk_rows = 4 * block_rows;

/// `Width` channels from `channel` on, in `rows` rows from `row` on.
template <Index Width>
struct Strip {
  static constexpr Index width = Width;
  Index row;
  Index rows;
  Index channel;
  Index channels;

  /// Calls `body(offset of an element, its lane)` for every element. Meanwhile it requests this
  /// strip's share of the next block of the `arrays`, in the order of their memory, since the CPU's
  /// prefetcher cannot follow the strips.
  template <class... Stored>
  [[gnu::always_inline]] void for_each(const auto& body, const Stored*... arrays) const {
    [[maybe_unused]] Index ahead = (row + rows) * channels + channel * rows;
    for (Index offset = row * channels + channel, end = offset + rows * channels; offset < end;
         offset += channels, ahead += Width) {
      (prefetch(arrays + ahead), ...);
#pragma omp simd
      for (Index lane = 0; lane < Width; ++lane) body(offset + lane, lane);
    }
  }

  template <class Stored>
  [[gnu::always_inline]] static void prefetch(const Stored* first) {
    for (Index i = 0; i < Width; i += 64 / sizeof(Stored)) __builtin_prefetch(first + i, 0, 2);
  }
};

void for_each_strip(const Array& x, const auto& body) {
  const Index rows = x.shape()[0];
  const Index channels = x.shape()[1];
  parallel_ranges(divide_up(rows, chunk_rows), chunk_rows * channels, [&](Index begin, Index end) {
    for (Index row = begin * chunk_rows; row < std::min(end * chunk_rows, rows);
         row += block_rows) {
      const Index count = std::min(block_rows, rows - row);
      Index c = 0;
      for (; vector_bytes == 64 && c + 32 <= channels; c += 32)
        body(Strip<32>{row, count, c, channels});
      for (; c + 16 <= channels; c += 16) body(Strip<16>{row, count, c, channels});
      for (; c < channels; ++c) body(Strip<1>{row, count, c, channels});
    }
  });
}

/// Each channel's `Normalizer`, as a struct of arrays for vector loads.
template <class T>
struct Normalizers {
  Normalizers(Index channels, const auto& normalizer_of)
      : centres(channels), scales(channels), shifts(channels) {
    for (Index c = 0; c < channels; ++c) {
      const Normalizer<T> normalizer = normalizer_of(c);
      centres[c] = normalizer.centre;
      scales[c] = normalizer.scale;
      shifts[c] = normalizer.shift;
    }
  }
  explicit Normalizers(const Normalization& norm)
      : Normalizers(norm.mean.size(),
                    [channels = norm.channels<T>()](Index c) { return channels.normalizer(c); }) {}

  /// A function from a lane of the strip to its normalizer, with its own copy of the numbers.
  template <Index Width>
  auto of(const Strip<Width>& strip) const {
    const auto copy = [&](const std::vector<T>& field) {
      std::array<T, Width> lanes;
      std::copy_n(&field[strip.channel], Width, lanes.data());
      return lanes;
    };
    return [centre = copy(centres), scale = copy(scales), shift = copy(shifts)](Index lane) {
      return Normalizer<T>{centre[lane], scale[lane], shift[lane]};
    };
  }

  std::vector<T> centres;
  std::vector<T> scales;
  std::vector<T> shifts;
};

/// Two f64 sums for each channel and each chunk of rows.
class ChunkSums {
 public:
  explicit ChunkSums(const Array& x)
      : chunks_(divide_up(x.shape()[0], chunk_rows)),
        channels_(x.shape()[1]),
        sums_(Array::full({chunks_, 2, channels_}, 0, DType::f64, Device::cpu())) {}

  double* of(const auto& strip, Index which) const {
    return sums_.data<double>() + (strip.row / chunk_rows * 2 + which) * channels_ + strip.channel;
  }

  /// Adds the chunks up into `out` [2, channels].
  void total(const Array& out) const {
    backend(Device::cpu())
        .reduce(formulas::Sum{}, sums_.reshape({1, chunks_, 2 * channels_}),
                out.reshape({1, out.size()}));
  }

 private:
  Index chunks_;
  Index channels_;
  Array sums_;
};

template <class Stored>
void batch_norm_stats_as(const Array& input, const Array& out) {
  using T = Computed<Stored>;
  const Stored* x = input.data<Stored>();
  const ChunkSums sums(input);
  // A block's squares are taken about its own mean, and then moved in f64 to a centre that all
  // blocks share: the first row. Neither step subtracts large numbers in the data's dtype.
  for_each_strip(input, [&]<Index Width>(const Strip<Width>& strip) {
    std::array<T, Width> centre{};
    std::array<T, Width> first{};
    std::array<T, Width> second{};
    const T share = T(1) / T(strip.rows);
    strip.for_each([&](Index i, Index lane) { centre[lane] += x[i] * share; }, x);
    strip.for_each([&](Index i, Index lane) {
      first[lane] += x[i] - centre[lane];
      second[lane] += (x[i] - centre[lane]) * (x[i] - centre[lane]);
    });
    double* deviations = sums.of(strip, 0);
    double* squares = sums.of(strip, 1);
    const auto rows = static_cast<double>(strip.rows);
#pragma omp simd
    for (Index lane = 0; lane < Width; ++lane) {
      const double move = double{centre[lane]} - x[strip.channel + lane];
      deviations[lane] += first[lane] + rows * move;
      squares[lane] += second[lane] + move * (2.0 * first[lane] + rows * move);
    }
  });
  sums.total(out);

  const auto rows = static_cast<double>(input.shape()[0]);
  const Index channels = input.shape()[1];
  auto* mean = out.data<double>();
  double* squares = mean + channels;
  for (Index c = 0; c < channels && rows > 0; ++c) {
    squares[c] = formulas::positive_part(squares[c] - mean[c] * mean[c] / rows) / rows;
    mean[c] = x[c] + mean[c] / rows;
  }
}

/// Calls `body(the stored type's zero, the computed one's, relu)`, with `relu` as a constant.
void with_variant(const Normalization& norm, const Array& x, const auto& body) {
  with_any_floating_type(x.dtype(), [&]<class Stored>(Stored zero) {
    const Computed<Stored> wide = zero;
    norm.relu ? body(zero, wide, std::true_type{}) : body(zero, wide, std::false_type{});
  });
}

}  // namespace

void CpuBackend::batch_norm_stats(const Array& x, const Array& out) {
  with_any_floating_type(x.dtype(), [&]<class T>(T) { batch_norm_stats_as<T>(x, out); });
}

void CpuBackend::batch_norm(const Normalization& norm, const Array& x, const Array& out) {
  with_variant(norm, x, [&]<class Stored, class T>(Stored, T, auto relu) {
    const Normalizers<T> normalizers(norm);
    for_each_strip(x, [&](const auto& strip) {
      const auto at = normalizers.of(strip);
      const auto* from = x.data<Stored>();
      auto* to = out.data<Stored>();
      if (const auto* residual = norm.residual.data<Stored>()) {
        return strip.for_each(
            [&](Index i, Index lane) {
              const T y = at(lane)(from[i]) + residual[i];
              to[i] = relu ? formulas::positive_part(y) : y;
            },
            from, residual, to);
      }
      strip.for_each(
          [&](Index i, Index lane) {
            const T y = at(lane)(from[i]);
            to[i] = relu ? formulas::positive_part(y) : y;
          },
          from, to);
    });
  });
}

void CpuBackend::batch_norm_sums(const Normalization& norm, const Array& x, const Array& gradient,
                                 const ReluMask& mask, const Array& out) {
  with_variant(norm, x, [&]<class Stored, class T>(Stored, T, auto relu) {
    const Normalizers<T> normalizers(norm);
    const ChunkSums sums(x);
    for_each_strip(x, [&]<Index Width>(const Strip<Width>& strip) {
      const auto at = normalizers.of(strip);
      const auto* input = x.data<Stored>();
      const auto* upstream = gradient.data<Stored>();
      if (auto* masked = mask.masked.data<Stored>()) {
        const auto* y = mask.output.data<Stored>();
        strip.for_each(
            [&](Index i, Index) { masked[i] = formulas::WherePositive{}(T(upstream[i]), T(y[i])); },
            upstream, y, masked);
        upstream = masked;
      }
      std::array<T, Width> plain{};
      std::array<T, Width> weighted{};
      strip.for_each(
          [&](Index i, Index lane) {
            const T g = at(lane).gate(input[i], upstream[i], relu);
            plain[lane] += g;
            weighted[lane] += g * (input[i] - at(lane).centre);
          },
          input, upstream);
      double* plain_sums = sums.of(strip, 0);
      double* weighted_sums = sums.of(strip, 1);
      const double* mean = norm.mean.data<double>() + strip.channel;
#pragma omp simd
      for (Index lane = 0; lane < Width; ++lane) {
        plain_sums[lane] += plain[lane];
        weighted_sums[lane] += weighted[lane] - (mean[lane] - at(lane).centre) * plain[lane];
      }
    });
    sums.total(out);
    const auto channels = norm.channels<T>();
    for (Index c = 0; c < channels.count; ++c)
      out.data<double>()[channels.count + c] *= channels.inverse_stddev(c);
  });
}

void CpuBackend::batch_norm_backward(const Normalization& norm, const Array& x,
                                     const Array& gradient, const Array& sums, std::int64_t rows,
                                     const Array& out) {
  with_variant(norm, x, [&]<class Stored, class T>(Stored, T, auto relu) {
    const auto channels = norm.channels<T>();
    const Normalizers<T> normalizers(norm);
    const Normalizers<T> lines(channels.count, [&](Index c) {
      return channels.line(c, sums.data<double>(), static_cast<double>(rows));
    });
    for_each_strip(x, [&](const auto& strip) {
      const auto at = normalizers.of(strip);
      const auto line_at = lines.of(strip);
      const auto* input = x.data<Stored>();
      const auto* upstream = gradient.data<Stored>();
      auto* to = out.data<Stored>();
      strip.for_each(
          [&](Index i, Index lane) {
            const T g = at(lane).gate(input[i], upstream[i], relu);
            to[i] = at(lane).scale * (g - line_at(lane)(input[i]));
          },
          input, upstream, to);
    });
  });
}

void CpuBackend::update_running_stats(const formulas::RunningUpdate& formula, const Array& mean,
                                      const Array& variance, const RunningStatistics& running) {
  const Index count = ++*running.batches.data<Index>();
  with_floating_type(running.mean.dtype(), [&]<class T>(T) {
    for (Index c = 0; c < mean.size(); ++c) {
      formula(running.mean.data<T>()[c], running.variance.data<T>()[c], mean.data<double>()[c],
              variance.data<double>()[c], count);
    }
  });
}

}  // namespace weft::cpu
