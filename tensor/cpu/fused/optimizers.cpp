// Multi-tensor optimizers and norms: one parallel region covers all the tensors.
#include <numeric>

#include "tensor/cpu/cpu_backend.h"
#include "tensor/cpu/parallel.h"
#include "tensor/kernels/dispatch.h"

namespace weft::cpu {
namespace {

/// A range of one tensor's elements. No range depends on the thread count, and so no sum does.
struct Chunk {
  Index tensor;
  Index begin;
  Index end;
};

Index elements_in(const Array& x) { return x.size(); }
Index elements_in(const ParameterUpdate& parameter) { return parameter.weight.size(); }

struct Chunks {
  explicit Chunks(const auto& tensors) {
    constexpr Index chunk_size = 1 << 14;
    for (Index tensor = 0; tensor < std::ssize(tensors); ++tensor) {
      const Index size = elements_in(tensors[tensor]);
      for (Index begin = 0; begin < size; begin += chunk_size)
        all.push_back({tensor, begin, std::min(begin + chunk_size, size)});
      elements += size;
    }
  }

  /// Calls `body(its number, the chunk)` for each, in parallel.
  void for_each(const auto& body) const {
    parallel_tasks(std::ssize(all), 2 * elements, [&](Index i) { body(i, all[i]); });
  }

  std::vector<Chunk> all;
  Index elements = 0;
};

constexpr Index line = 64;  // the elements between two rounds of prefetches

/// The CPU's own prefetcher stops at the end of a page.
template <class T>
void prefetch_line_after(const T* x) {
  for (Index ahead = 512; ahead < 512 + line; ahead += 64 / sizeof(T))
    __builtin_prefetch(x + ahead);
}

/// Applies `step` to each element of the arrays. It is taken by value, so that the compiler knows
/// that no write changes its settings.
template <class T, class... State>
void update_range(const auto step, T clip_factor, Index begin, Index end, T* weight,
                  const T* gradient, State*... state) {
  for (; begin < end; begin += line) {
    prefetch_line_after(weight + begin);
    prefetch_line_after(gradient + begin);
    (prefetch_line_after(state + begin), ...);
#pragma omp simd
    for (Index i = begin; i < std::min(begin + line, end); ++i)
      step(weight[i], clip_factor * gradient[i], state[i]...);
  }
}

/// A sum in f64, in independent lanes so that adding to it vectorises.
class SquareSum {
 public:
  /// Adds the squares of `term(i)` for `count` indices from `first` on, at most a line of them.
  void add(Index first, Index count, const auto& term) {
#pragma omp simd
    for (Index lane = 0; lane < count; ++lane) {
      const double x = term(first + lane);
      lanes_[lane] += x * x;
    }
  }
  double total() const { return std::accumulate(lanes_.begin(), lanes_.end(), 0.0); }

 private:
  alignas(64) std::array<double, line> lanes_{};
};

/// The sums of the squares of the weight, and of the step's direction.
template <class T, class... State>
std::array<double, 2> squares_in_range(const auto step, T clip_factor, Index begin, Index end,
                                       const T* weight, const T* gradient, const State*... state) {
  SquareSum of_weight;
  SquareSum of_direction;
  for (; begin < end; begin += line) {
    prefetch_line_after(weight + begin);
    prefetch_line_after(gradient + begin);
    const Index count = std::min(line, end - begin);
    of_weight.add(begin, count, [&](Index i) { return weight[i]; });
    of_direction.add(begin, count, [&](Index i) {
      return step.direction(weight[i], clip_factor * gradient[i], state[i]...);
    });
  }
  return {of_weight.total(), of_direction.total()};
}

}  // namespace

void CpuBackend::update(const MultiTensorUpdate& step) {
  const double lr = *step.lr.data<double>();
  if (!formulas::is_valid_lr(lr)) return;
  const Chunks chunks(step.parameters);
  with_formula(step.formula, step.dtype(), [&]<class T>(const auto& formula, T) {
    chunks.for_each([&](Index /*number*/, const Chunk& chunk) {
      const auto parameter = step.parameters[chunk.tensor].as<T>();
      const double* squares =
          step.squares.defined() ? step.squares.data<double>() + 2 * chunk.tensor : nullptr;
      parameter.with_state(formula, [&](auto*... state) {
        update_range(
            formula.template at<T>(parameter.inputs(lr, step.steps.data<double>(), squares)),
            *step.clip_factor.data<T>(), chunk.begin, chunk.end, parameter.weight,
            parameter.gradient, state...);
      });
    });
  });
}

void CpuBackend::layer_squares(const MultiTensorUpdate& step) {
  const Chunks chunks(step.parameters);
  std::vector<std::array<double, 2>> partials(chunks.all.size());
  with_formula(step.formula, step.dtype(), [&]<class Formula, class T>(const Formula& formula, T) {
    if constexpr (std::is_base_of_v<formulas::Layerwise, Formula>) {
      chunks.for_each([&](Index number, const Chunk& chunk) {
        const auto parameter = step.parameters[chunk.tensor].as<T>();
        partials[number] = parameter.with_state(formula, [&](auto*... state) {
          return squares_in_range(
              formula.template at<T>(parameter.inputs(0, step.steps.data<double>(), nullptr)),
              *step.clip_factor.data<T>(), chunk.begin, chunk.end, parameter.weight,
              parameter.gradient, state...);
        });
      });
    }
  });
  auto* squares = step.squares.data<double>();
  std::fill_n(squares, step.squares.size(), 0);
  for (std::size_t number = 0; number < partials.size(); ++number) {
    for (const int i : {0, 1}) squares[2 * chunks.all[number].tensor + i] += partials[number][i];
  }
}

void CpuBackend::sum_of_squares(const std::vector<Array>& arrays, const Array& out) {
  const Chunks chunks(arrays);
  std::vector<double> partials(chunks.all.size());
  with_floating_type(arrays.front().dtype(), [&]<class T>(T) {
    chunks.for_each([&](Index number, const Chunk& chunk) {
      const T* x = arrays[chunk.tensor].data<T>();
      SquareSum sum;
      for (Index begin = chunk.begin; begin < chunk.end; begin += line) {
        prefetch_line_after(x + begin);
        sum.add(begin, std::min(line, chunk.end - begin), [&](Index i) { return x[i]; });
      }
      partials[number] = sum.total();
    });
  });
  *out.data<double>() = std::accumulate(partials.begin(), partials.end(), 0.0);
}

void CpuBackend::count_step(const Array& lr, const Array& steps) {
  if (!formulas::is_valid_lr(*lr.data<double>())) return;
  for (Index i = 0; i < steps.size(); ++i) ++steps.data<double>()[i];
}

void CpuBackend::schedule(const formulas::WarmupCosine& formula, const Array& x, const Array& out) {
  std::transform(x.data<double>(), x.data<double>() + x.size(), out.data<double>(), formula);
}

}  // namespace weft::cpu
