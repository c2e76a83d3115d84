// The characteristic function along the middle of [outer, n, inner]. A task takes a strip of
// adjacent columns, and reaches each frequency by rotating the previous one.
#include <Eigen/Core>
#include <vector>

#include "tensor/cpu/cpu_backend.h"
#include "tensor/cpu/parallel.h"
#include "tensor/kernels/dispatch.h"

namespace weft::cpu {
namespace {

template <class T>
struct Strip {
  static constexpr Index width = 128 / sizeof(T);
  using Values = Eigen::Array<T, width, 1>;
  using Phase = formulas::Phase<Values>;

  Index outer;
  Index first;
  Index used;

  /// Calls `body` with each strip of `x`.
  static void for_each(const Array& x, Index frequencies, const auto& body) {
    const Index inner = x.shape()[2];
    const Index strips = divide_up(inner, width);
    parallel_tasks(x.shape()[0] * strips, x.size() * frequencies, [&](Index task) {
      const Index first = task % strips * width;
      body(Strip{task / strips, first, std::min(width, inner - first)});
    });
  }

  T* row(const Array& x, Index number) const {
    return x.data<T>() + (outer * x.shape()[1] + number) * x.shape()[2] + first;
  }
  Values load(const Array& x, Index number) const {
    if (used == width) return Values::Map(row(x, number));
    Values values = Values::Zero();
    std::copy_n(row(x, number), used, values.data());
    return values;
  }
  void store(const Values& values, const Array& out, Index number) const {
    std::copy_n(values.data(), used, row(out, number));
  }
  [[gnu::flatten]] Phase phase(const Array& x, Index number, double step) const {
    const Values angle = load(x, number) * T(step);
    return {angle.cos(), angle.sin()};
  }
};

}  // namespace

void CpuBackend::characteristic_sums(const formulas::Frequencies& frequencies, const Array& x,
                                     const Array& out) {
  with_floating_type(x.dtype(), [&]<class T>(T) {
    using Values = typename Strip<T>::Values;
    Strip<T>::for_each(x, frequencies.count, [&](const Strip<T>& strip) {
      std::vector<Values> sums(2 * frequencies.count, Values::Zero());
      for (Index row = 0; row < x.shape()[1]; ++row) {
        const auto turn = strip.phase(x, row, frequencies.step);
        formulas::Phase<Values> phase{Values::Ones(), Values::Zero()};
        for (Index k = 0; k < frequencies.count; ++k, phase = phase.rotated(turn)) {
          sums[k] += phase.cos;
          sums[frequencies.count + k] += phase.sin;
        }
      }
      for (Index k = 0; k < 2 * frequencies.count; ++k) strip.store(sums[k], out, k);
    });
  });
}

void CpuBackend::characteristic_sums_backward(const formulas::Frequencies& frequencies,
                                              const Array& x, const Array& gradient,
                                              const Array& out) {
  with_floating_type(x.dtype(), [&]<class T>(T) {
    using Values = typename Strip<T>::Values;
    Strip<T>::for_each(x, frequencies.count, [&](const Strip<T>& strip) {
      std::vector<Values> weights(2 * frequencies.count);
      for (Index k = 0; k < 2 * frequencies.count; ++k)
        weights[k] = strip.load(gradient, k) * T(frequencies.step) * T(k % frequencies.count);
      for (Index row = 0; row < x.shape()[1]; ++row) {
        const auto turn = strip.phase(x, row, frequencies.step);
        auto phase = turn;
        Values total = Values::Zero();
        for (Index k = 1; k < frequencies.count; ++k, phase = phase.rotated(turn))
          total += phase.derivative(weights[k], weights[frequencies.count + k]);
        strip.store(total, out, row);
      }
    });
  });
}

}  // namespace weft::cpu
