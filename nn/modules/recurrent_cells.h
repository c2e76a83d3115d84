// The time steps of an LSTM and of a GRU, and the loop over them. A GRU's state is an `LstmState`
// without a cell.
#pragma once

#include <weft/nn/recurrent.h>

namespace weft::nn {

inline std::int64_t inputs_of(const RecurrentWeights& w) { return w.weight_ih.shape()[1]; }
inline std::int64_t hidden_of(const RecurrentWeights& w) { return w.weight_hh.shape()[1]; }

struct Cell {
  std::int64_t gates;
  bool has_cell_state;
  /// What the gates get from the inputs. One matmul serves all time steps.
  Tensor (*project)(const RecurrentWeights& w, const Operand& x);
  LstmState (*step)(const RecurrentWeights& w, const Operand& projected, const LstmState& state);
};

extern const Cell lstm_cell;
extern const Cell gru_cell;

/// The sequences of one layer in one direction.
struct Sequences {
  Operand projected;  ///< [batch, time · gates · hidden], so that a step takes one slice
  /// bool [batch, time], or undefined. Where it is false, the state passes through unchanged.
  Tensor within;
  bool reverse;
};

/// Returns the outputs [batch, time, hidden], and leaves the last `state`.
Tensor scan(const Cell& cell, const RecurrentWeights& w, const Sequences& x, LstmState& state);

/// The same for an LSTM as one op, where the device has the kernels.
Tensor scan_lstm(const RecurrentWeights& w, const Sequences& x, LstmState& state);

}  // namespace weft::nn
