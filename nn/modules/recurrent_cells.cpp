#include "nn/modules/recurrent_cells.h"

#include "autograd/ops/rules.h"

namespace weft::nn {
namespace {

Tensor project_for_lstm(const RecurrentWeights& w, const Operand& x) {
  return linear(x, w.weight_ih, w.bias_ih.defined() ? w.bias_ih + w.bias_hh : Tensor());
}

LstmState lstm_step(const RecurrentWeights& w, const Operand& projected, const LstmState& state) {
  const auto here = [&](const Tensor& x) { return Operand(x, projected.where()); };
  const std::int64_t width = hidden_of(w);
  const Operand gates = here(projected + linear(here(state.hidden), w.weight_hh));
  const auto gate = [&](int i) { return here(slice(gates, 1, i * width, (i + 1) * width)); };
  const Tensor kept = here(sigmoid(gate(1))) * state.cell;
  const Tensor added = here(sigmoid(gate(0))) * tanh(gate(2));
  const Operand cell = here(here(kept) + added);
  return {here(sigmoid(gate(3))) * tanh(cell), cell};
}

Tensor project_for_gru(const RecurrentWeights& w, const Operand& x) {
  return linear(x, w.weight_ih, w.bias_ih);
}

LstmState gru_step(const RecurrentWeights& w, const Operand& projected, const LstmState& state) {
  const auto here = [&](const Tensor& x) { return Operand(x, projected.where()); };
  const std::int64_t width = hidden_of(w);
  const auto gates = [&](const Operand& all, int begin, int end) {
    return here(slice(all, 1, begin * width, end * width));
  };
  const Operand recurrent = here(linear(here(state.hidden), w.weight_hh, w.bias_hh));
  const Operand both = here(sigmoid(here(gates(projected, 0, 2) + gates(recurrent, 0, 2))));
  const Tensor reset = gates(both, 0, 1) * gates(recurrent, 2, 3);
  const Operand candidate = here(tanh(here(gates(projected, 2, 3) + reset)));
  return {candidate + gates(both, 1, 2) * (here(state.hidden) - candidate)};
}

}  // namespace

const Cell lstm_cell{4, true, project_for_lstm, lstm_step};
const Cell gru_cell{3, false, project_for_gru, gru_step};

Tensor scan(const Cell& cell, const RecurrentWeights& w, const Sequences& x, LstmState& state) {
  const Source line = x.projected.where();
  const auto here = [&](const Tensor& y) { return Operand(y, line); };
  const std::int64_t width = w.weight_hh.shape()[0];
  const std::int64_t time = x.projected.shape()[1] / width;
  std::vector<Tensor> outputs(time);
  for (std::int64_t i = 0; i < time; ++i) {
    const std::int64_t t = x.reverse ? time - 1 - i : i;
    LstmState next = cell.step(w, here(slice(x.projected, 1, t * width, (t + 1) * width)), state);
    if (x.within.defined()) {
      const Operand goes_on = here(slice(here(x.within), 1, t, t + 1));
      next.hidden = where(goes_on, next.hidden, state.hidden);
      if (cell.has_cell_state) next.cell = where(goes_on, next.cell, state.cell);
    }
    outputs[t] = next.hidden;
    state = std::move(next);
  }
  return reshape(here(cat(outputs, 1, line)), {x.projected.shape()[0], time, hidden_of(w)});
}

}  // namespace weft::nn
