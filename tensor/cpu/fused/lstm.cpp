// The gates of one time step of an LSTM, a sample at a time.
#include <vector>

#include "tensor/cpu/cpu_backend.h"
#include "tensor/cpu/simd.h"
#include "tensor/kernels/dispatch.h"
#include "tensor/kernels/unary.h"

namespace weft::cpu {
namespace {

constexpr Index cost_of_a_unit = 24;  // of a hidden unit, relative to copying an element

template <class T>
T* row_of(const Array& x, Index row) {
  return x.data<T>() + row * x.strides()[0];
}

bool has_ended(const LstmStep& step, Index row) {
  return step.goes_on.defined() && *row_of<std::uint8_t>(step.goes_on, row) == 0;
}

template <class T>
void advance_sample(const LstmStep& step, Index row, const T* projected, T* saved) {
  const Index width = step.cell.shape()[1];
  T* hidden = row_of<T>(step.hidden, row);
  T* cell = row_of<T>(step.cell, row);
  std::copy_n(cell, width, saved + 4 * width);
  std::copy_n(hidden, width, saved + 5 * width);
  if (has_ended(step, row)) return;

  const T* recurrent = row_of<T>(step.recurrent, row);
  for (Index i = 0; i < 4 * width; ++i) saved[i] = projected[i] + recurrent[i];
  T* candidate = saved + 2 * width;
  T* output = saved + 3 * width;
  map_simd(formulas::Sigmoid{}, saved, 1, saved, 2 * width);
  map_simd(formulas::Tanh{}, candidate, 1, candidate, width);
  map_simd(formulas::Sigmoid{}, output, 1, output, width);
  for (Index i = 0; i < width; ++i) cell[i] = saved[width + i] * cell[i] + saved[i] * candidate[i];
  map_simd(formulas::Tanh{}, cell, 1, hidden, width);
  for (Index i = 0; i < width; ++i) hidden[i] *= output[i];
}

/// `squashed` is room for the tanh of the cell state, which is computed again.
template <class T>
void reverse_sample(const LstmStep& step, Index row, const T* gradient, T* squashed, T* to_gates) {
  const Index width = step.cell.shape()[1];
  T* to_hidden = row_of<T>(step.hidden, row);
  T* to_cell = row_of<T>(step.cell, row);
  const T* recurrent = row_of<T>(step.recurrent, row);
  for (Index i = 0; i < width; ++i) to_hidden[i] += gradient[i] + recurrent[i];
  if (has_ended(step, row)) return std::fill(to_gates, to_gates + 4 * width, T{0});

  const T* input = row_of<T>(step.saved, row);
  const T* forget = input + width;
  const T* candidate = input + 2 * width;
  const T* output = input + 3 * width;
  const T* old_cell = input + 4 * width;
  for (Index i = 0; i < width; ++i) squashed[i] = forget[i] * old_cell[i] + input[i] * candidate[i];
  map_simd(formulas::Tanh{}, squashed, 1, squashed, width);
#pragma omp simd
  for (Index i = 0; i < width; ++i) {
    const T g = to_cell[i] + to_hidden[i] * output[i] * (1 - squashed[i] * squashed[i]);
    to_gates[i] = g * candidate[i] * input[i] * (1 - input[i]);
    to_gates[width + i] = g * old_cell[i] * forget[i] * (1 - forget[i]);
    to_gates[2 * width + i] = g * input[i] * (1 - candidate[i] * candidate[i]);
    to_gates[3 * width + i] = to_hidden[i] * squashed[i] * output[i] * (1 - output[i]);
    to_cell[i] = g * forget[i];
    to_hidden[i] = 0;
  }
}

}  // namespace

void CpuBackend::lstm_step(const LstmStep& step, const Array& projected) {
  const Shape& shape = step.cell.shape();
  with_floating_type(projected.dtype(), [&]<class T>(T) {
    parallel_ranges(shape[0], cost_of_a_unit * shape[1], [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row)
        advance_sample(step, row, row_of<T>(projected, row), row_of<T>(step.saved, row));
    });
  });
}

void CpuBackend::lstm_step_backward(const LstmStep& step, const Array& gradient,
                                    const Array& to_gates) {
  const Shape& shape = step.cell.shape();
  with_floating_type(gradient.dtype(), [&]<class T>(T) {
    parallel_ranges(shape[0], cost_of_a_unit * shape[1], [&](Index begin, Index end) {
      std::vector<T> squashed(shape[1]);
      for (Index row = begin; row < end; ++row)
        reverse_sample(step, row, row_of<T>(gradient, row), squashed.data(),
                       row_of<T>(to_gates, row));
    });
  });
}

}  // namespace weft::cpu
