// An LSTM and a GRU differ only in their `Cell`.
#include <weft/nn/recurrent.h>

#include "autograd/ops/rules.h"
#include "nn/modules/initial.h"
#include "nn/modules/recurrent_cells.h"

namespace weft::nn {
namespace {

RecurrentWeights make_weights(const char* name, const Cell& cell, std::int64_t inputs,
                              std::int64_t hidden, bool bias) {
  if (inputs < 1 || hidden < 1)
    fail("{}: sizes must be positive, got {} and {}", name, inputs, hidden);
  const std::int64_t rows = Shape{cell.gates, hidden}.elements();
  const auto draw = [&](const Shape& shape) { return variable(initial(shape, hidden)); };
  return {draw({rows, inputs}), draw({rows, hidden}), bias ? draw({rows}) : Tensor(),
          bias ? draw({rows}) : Tensor()};
}

std::vector<RecurrentWeights> make_layers(const char* name, const Cell& cell, std::int64_t inputs,
                                          std::int64_t hidden, const RecurrentOptions& options) {
  if (options.layers < 1) fail("{}: needs at least one layer, got {}", name, options.layers);
  if (!(options.dropout >= 0 && options.dropout <= 1))
    fail("{}: dropout must be from 0 to 1, got {}", name, options.dropout);
  const int directions = options.bidirectional ? 2 : 1;
  std::vector<RecurrentWeights> all;
  for (std::int64_t layer = 0; layer < options.layers; ++layer) {
    for (int direction = 0; direction < directions; ++direction)
      all.push_back(make_weights(name, cell, inputs, hidden, options.bias));
    inputs = directions * hidden;
  }
  return all;
}

void declare_weights(Members& members, RecurrentWeights& w, const std::string& suffix = "") {
  members.parameter("weight_ih" + suffix, w.weight_ih);
  members.parameter("weight_hh" + suffix, w.weight_hh);
  members.parameter("bias_ih" + suffix, w.bias_ih);
  members.parameter("bias_hh" + suffix, w.bias_hh);
}

void declare_layers(Members& members, std::vector<RecurrentWeights>& all, bool bidirectional) {
  const std::size_t directions = bidirectional ? 2 : 1;
  for (std::size_t i = 0; i < all.size(); ++i) {
    declare_weights(members, all[i],
                    fmt::format("_l{}{}", i / directions, i % directions == 0 ? "" : "_reverse"));
  }
}

/// `f` of each tensor that the state has.
LstmState each(const LstmState& state, const std::function<Tensor(const Tensor&)>& f) {
  return {state.hidden.defined() ? f(state.hidden) : Tensor(),
          state.cell.defined() ? f(state.cell) : Tensor()};
}

void check_state(const char* name, const LstmState& state, const char* layout, const Shape& shape) {
  for (const Tensor& part : {state.hidden, state.cell}) {
    if (part.defined() && part.shape() != shape)
      fail("{}: the state must be {}, which is {}; got {}", name, layout, shape, part.shape());
  }
}

/// With zeros for what is missing. Those are global if `projected` [batch, any] is.
LstmState completed(const Cell& cell, const RecurrentWeights& w, LstmState state,
                    const Operand& projected) {
  const auto fill = [&](Tensor& part) {
    if (part.defined()) return;
    part = zeros_like(slice(projected, 1, 0, hidden_of(w))).to(w.weight_hh.dtype());
  };
  fill(state.hidden);
  if (cell.has_cell_state) fill(state.cell);
  return state;
}

LstmState one_step(const char* name, const Cell& cell, const RecurrentWeights& w, const Operand& x,
                   const LstmState& state) {
  if (x.ndim() != 2 || x.shape()[1] != inputs_of(w))
    fail("{}: needs shape [batch, {}], got {}", name, inputs_of(w), x.shape());
  check_state(name, state, "[batch, hidden]", {x.shape()[0], hidden_of(w)});
  const Operand projected(cell.project(w, x), x.where());
  return cell.step(w, projected, completed(cell, w, state, projected));
}

/// bool [batch, time]: the steps before each sequence's end.
Tensor steps_within(const char* name, const Tensor& lengths, const Operand& x) {
  const std::int64_t time = x.shape()[1];
  if (lengths.dtype() != DType::i64 || lengths.shape() != Shape{x.shape()[0]}) {
    fail("{}: the lengths must be i64 [{}], got {} {}", name, x.shape()[0], lengths.dtype(),
         lengths.shape());
  }
  const Operand ends(lengths.to(x.device()), x.where());
  require("LSTM or GRU: a length must be from 0 to the number of time steps",
          {(ends >= 0) & (ends <= time), x.where()});
  return Operand(unsqueeze(ends, 1), x.where()) > arange(time, x.device());
}

/// The outputs, and the last hidden and cell state. It is no struct, so that `Module::call` sees
/// each tensor.
std::array<Tensor, 3> run_layers(const char* name, const Cell& cell,
                                 const std::vector<RecurrentWeights>& weights,
                                 const RecurrentOptions& options, bool is_training,
                                 const Operand& x, const LstmState& first, const Tensor& lengths) {
  const auto here = [&](const Tensor& y) { return Operand(y, x.where()); };
  if (x.ndim() != 3 || x.shape()[1] == 0 || x.shape()[2] != inputs_of(weights[0])) {
    fail("{}: needs shape [batch, time, {}] with at least one step, got {}", name,
         inputs_of(weights[0]), x.shape());
  }
  check_state(name, first, "[layers * directions, batch, hidden]",
              {weights.size(), x.shape()[0], hidden_of(weights[0])});
  const Tensor within = lengths.defined() ? steps_within(name, lengths, x) : Tensor();
  const auto without_padding = [&](const Tensor& y) {
    return within.defined() ? where(here(unsqueeze(within, 2)), y, 0) : y;
  };

  Tensor y = without_padding(split_by_rows(x));  // a NaN there would reach the weights' gradients
  std::vector<Tensor> hiddens;
  std::vector<Tensor> cells;
  for (std::int64_t layer = 0; layer < options.layers; ++layer) {
    if (layer > 0 && is_training) y = dropout(here(y), options.dropout);
    std::vector<Tensor> directions(options.bidirectional ? 2 : 1);
    for (std::size_t direction = 0; direction < directions.size(); ++direction) {
      const std::int64_t index = std::ssize(hiddens);
      const RecurrentWeights& w = weights.at(index);
      const Sequences sequences{here(flatten(here(cell.project(w, here(y))), 1)), within,
                                direction == 1};
      LstmState state = each(first, [&](const Tensor& all) { return select(here(all), 0, index); });
      state = completed(cell, w, state, sequences.projected);
      directions[direction] =
          cell.has_cell_state ? scan_lstm(w, sequences, state) : scan(cell, w, sequences, state);
      hiddens.push_back(state.hidden);
      cells.push_back(state.cell);
    }
    y = options.bidirectional ? cat(directions, 2, x.where()) : directions[0];
  }
  return {without_padding(y), stack(hiddens, 0, x.where()),
          cell.has_cell_state ? stack(cells, 0, x.where()) : Tensor()};
}

}  // namespace

LstmState LstmState::detached() const { return each(*this, detach); }

LSTM::LSTM(std::int64_t inputs, std::int64_t hidden, RecurrentOptions options)
    : weights(make_layers("LSTM", lstm_cell, inputs, hidden, options)), options_(options) {}

LSTM LSTM::blank() const { return {inputs_of(weights[0]), hidden_of(weights[0]), options_}; }

std::pair<Tensor, LstmState> LSTM::run(const Operand& x, const LstmState& state,
                                       const Tensor& lengths) {
  const auto body = [&] {
    return run_layers("LSTM", lstm_cell, weights, options_, is_training(), x, state, lengths);
  };
  const auto [outputs, hidden, cell] = call(body, x.where());
  return {outputs, {hidden, cell}};
}

void LSTM::declare(Members& members) { declare_layers(members, weights, options_.bidirectional); }

GRU::GRU(std::int64_t inputs, std::int64_t hidden, RecurrentOptions options)
    : weights(make_layers("GRU", gru_cell, inputs, hidden, options)), options_(options) {}

GRU GRU::blank() const { return {inputs_of(weights[0]), hidden_of(weights[0]), options_}; }

std::pair<Tensor, Tensor> GRU::run(const Operand& x, const Tensor& state, const Tensor& lengths) {
  const auto body = [&] {
    return run_layers("GRU", gru_cell, weights, options_, is_training(), x, {state}, lengths);
  };
  const auto [outputs, hidden, no_cell] = call(body, x.where());
  return {outputs, hidden};
}

void GRU::declare(Members& members) { declare_layers(members, weights, options_.bidirectional); }

LSTMCell::LSTMCell(std::int64_t inputs, std::int64_t hidden, CellOptions options)
    : RecurrentWeights(make_weights("LSTMCell", lstm_cell, inputs, hidden, options.bias)) {}

LSTMCell LSTMCell::blank() const {
  return {inputs_of(*this), hidden_of(*this), {.bias = bias_ih.defined()}};
}

LstmState LSTMCell::step(const Operand& x, const LstmState& state) {
  return call([&] { return one_step("LSTMCell", lstm_cell, *this, x, state); }, x.where());
}

void LSTMCell::declare(Members& members) { declare_weights(members, *this); }

GRUCell::GRUCell(std::int64_t inputs, std::int64_t hidden, CellOptions options)
    : RecurrentWeights(make_weights("GRUCell", gru_cell, inputs, hidden, options.bias)) {}

GRUCell GRUCell::blank() const {
  return {inputs_of(*this), hidden_of(*this), {.bias = bias_ih.defined()}};
}

Tensor GRUCell::step(const Operand& x, const Tensor& state) {
  return call([&] { return one_step("GRUCell", gru_cell, *this, x, {state}).hidden; }, x.where());
}

void GRUCell::declare(Members& members) { declare_weights(members, *this); }

}  // namespace weft::nn
