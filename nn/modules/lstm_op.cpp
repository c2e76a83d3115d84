// All time steps of an LSTM as one primitive. In plain ops, a narrow layer spends most of its time
// on their overhead.
#include "autograd/distributed/global.h"
#include "autograd/ops/rules.h"
#include "nn/modules/recurrent_cells.h"
#include "tensor/backend.h"

namespace weft::nn {
namespace {

/// Step `t` of `x` [batch, time, ...], which may be undefined.
Array at_step(const Array& x, Index t) {
  if (!x.defined()) return x;
  return x.slice(1, t, t + 1).reshape({x.shape()[0], x.ndim() == 2 ? 1 : x.shape()[2]});
}

/// A copy that the kernels may write.
Array row_major_copy(const Array& x) {
  Array copy = Array::empty(x.shape(), x.dtype(), x.device());
  copy_into(x, copy);
  return copy;
}

/// x · weightᵀ. The backend packs the weight only once, and keeps that until the weight is freed.
Array times_transposed(const Array& x, const Array& weight) {
  Array out = Array::empty({x.shape()[0], weight.shape()[0]}, x.dtype(), x.device());
  if (backend(x.device()).linear(x, weight, {}, out)) return out;
  return matrix_product(x, weight.transpose(0, 1));
}

// The inputs are the projections, the first hidden and cell state, the recurrent weight, and
// `within`. The result [batch, time + 1, hidden] has each hidden state, and then the last cell
// state.
// Rule of lstm: backpropagation through time, from the gates that each step saved
struct Lstm {
  bool reverse;
  Source where;
  Traits traits() const {
    return {"lstm", Save::inputs, Autocast::none, Derivative::by_rule, Fused::lstm};
  }
  std::string attributes() const { return fmt::format("reverse={}", reverse); }

  Array forward(Arrays in) const {
    const Index batch = in[1].shape()[0];
    const Index width = in[1].shape()[1];
    const Index time = in[0].shape()[1] / (4 * width);
    const Array projected = in[0].contiguous().reshape({batch, time, 4 * width});
    const Array weight = row_major_copy(in[3]);
    const bool saves = in.auxiliary != nullptr;
    const Array saved =
        Array::empty({batch, saves ? time : 1, 6 * width}, weight.dtype(), weight.device());
    Array out = Array::empty({batch, time + 1, width}, weight.dtype(), weight.device());
    const Array hidden = row_major_copy(in[1]);
    const Array cell = row_major_copy(in[2]);
    for (Index i = 0; i < time; ++i) {
      const Index t = reverse ? time - 1 - i : i;
      const LstmStep step{hidden, cell, times_transposed(hidden, weight),
                          at_step(saved, saves ? t : 0), at_step(in.optional(4), t)};
      backend(out.device()).lstm_step(step, at_step(projected, t));
      copy_into(hidden, at_step(out, t));
    }
    copy_into(cell, at_step(out, time));
    if (saves) *in.auxiliary = saved;
    return out;
  }

  Contributions fused_backward(const Pullback& p) const {
    const Array g = array_of(p.gradient()).contiguous();
    const Array saved = p.auxiliary();
    const Index batch = g.shape()[0];
    const Index time = g.shape()[1] - 1;
    const Index width = g.shape()[2];
    const Array weight = row_major_copy(array_of(p.input(3)).transpose(0, 1));
    const Array within = p.input(4).defined() ? array_of(p.input(4)) : Array();
    const Array to_projected = Array::empty({batch, time, 4 * width}, g.dtype(), g.device());
    const Array to_gates = Array::empty({batch, 4 * width}, g.dtype(), g.device());
    const Array to_hidden = Array::full({batch, width}, 0, g.dtype(), g.device());
    const Array to_cell = row_major_copy(at_step(g, time));
    Array recurrent = to_hidden.clone();
    for (Index i = 0; i < time; ++i) {
      const Index t = reverse ? i : time - 1 - i;
      const LstmStep step{to_hidden, to_cell, recurrent, at_step(saved, t), at_step(within, t)};
      backend(g.device()).lstm_step_backward(step, at_step(g, t), to_gates);
      copy_into(to_gates, at_step(to_projected, t));
      recurrent = times_transposed(to_gates, weight);
    }
    const auto to_weight = [&] {
      const Array hiddens = saved.reshape({batch * time, 6 * width}).slice(1, 5 * width, 6 * width);
      return constant(
          matrix_product(to_projected.reshape({batch * time, 4 * width}).transpose(0, 1), hiddens));
    };
    return p.each([&] { return constant(to_projected.reshape(p.shape(0))); },
                  [&] { return constant(to_hidden) + constant(recurrent); },
                  [&] { return constant(to_cell); }, to_weight, [] { return Tensor(); });
  }

  Tensor split(const Split& s) const {
    if (!is_global(s.input(0)) || layout_of(s.input(0)).dim != 0) return {};
    return s.led_by(0).global(s.led_by(0).local({0, 0, 0, {}, 0}), 0);
  }

  Tensor twin(Inputs in) const {
    LstmState state{in[1], in[2]};
    const Tensor outputs =
        scan(lstm_cell, {{}, in[3], {}, {}}, {{in[0], where}, in[4], reverse}, state);
    return cat({outputs, unsqueeze({state.cell, where}, 1)}, 1, where);
  }
};

}  // namespace

Tensor scan_lstm(const RecurrentWeights& w, const Sequences& x, LstmState& state) {
  const Operand& projected = x.projected;
  const auto fits = [&](const Tensor& part) {
    return part.dtype() == projected.dtype() && part.device() == projected.device();
  };
  if (!has_fused(projected.device(), Fused::lstm) || projected.dtype() == DType::bf16 ||
      !fits(state.hidden) || !fits(state.cell) || !fits(w.weight_hh))
    return scan(lstm_cell, w, x, state);
  const Operand all(apply(Lstm{x.reverse, projected.where()}, projected, state.hidden, state.cell,
                          w.weight_hh, x.within),
                    projected.where());
  const std::int64_t time = all.shape()[1] - 1;
  state = {select(all, 1, x.reverse ? 0 : time - 1), select(all, 1, time)};
  return slice(all, 1, 0, time);
}

}  // namespace weft::nn
