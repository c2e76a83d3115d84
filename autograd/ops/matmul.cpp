#include "autograd/ops/rules.h"
#include "tensor/backend.h"
#include "tensor/kernels/bfloat16.h"

namespace weft {
namespace {

Tensor matrix_transpose(const Operand& x) { return transpose(x, -1, -2); }

/// a · b, laid out as `input` is. That spares the optimizer a copy of a gradient, since a linear
/// layer's input here is its weight, transposed.
Tensor matmul_like(const Array& input, const Tensor& a, const Tensor& b) {
  const bool by_columns = input.strides()[-1] > input.strides()[-2];
  return by_columns ? matrix_transpose(matmul(matrix_transpose(b), matrix_transpose(a)))
                    : matmul(a, b);
}

/// A linear layer's output by `Backend::linear`, or an undefined array.
Array linear_for_inference(const Array& x, const Array& weight, const Array& bias) {
  if (!x.device().is_cpu() || x.size() == 0 || weight.size() == 0) return {};
  const Array out = Array::empty({x.shape()[0], weight.shape()[0]}, x.dtype(), x.device());
  return backend(x.device()).linear(x, weight, bias, out) ? out : Array();
}

// Of matrices or batches of them, with a bias as the third input.
// Rule of matmul: da = g·bᵀ, db = aᵀ·g
// Each is summed over the batches that it was broadcast to, and a bias gets Σ g.
struct Matmul {
  const char* op;
  bool is_inference = false;  // of a linear layer
  Traits traits() const { return {"matmul", Save::factors, Autocast::bf16}; }
  Array forward(Arrays in) const {
    check_alike(op, in[0], in[1]);
    check_floating(op, in[0]);
    const Array bias = in.optional(2);
    if (bias.defined()) check_alike(op, in[0], bias);
    const Array out =
        is_inference ? linear_for_inference(in[0], in[1].transpose(0, 1), bias) : Array();
    return out.defined() ? out : matrix_product(in[0], in[1], bias);
  }
  Contributions backward(const Pullback& p) const {
    const Tensor& g = p.gradient();
    return p.each(
        [&] { return sum_to(matmul_like(p.meta(0), g, matrix_transpose(p.input(1))), p.shape(0)); },
        [&] { return sum_to(matmul_like(p.meta(1), matrix_transpose(p.input(0)), g), p.shape(1)); },
        [&] { return sum_to(g, p.shape(2)); });
  }
  static Tensor jvp(const Pushforward& p) {
    return p.tangent(2).defined() ? p.bilinear() + p.tangent(2) : p.bilinear();
  }
  Tensor split(const Split& given) const {
    const bool by_left = is_global(given.input(0));
    if (!by_left && !is_global(given.input(1))) return {};
    const Split s = given.led_by(by_left ? 0 : 1);
    const int dim = s.dim() - s.input(by_left ? 0 : 1).ndim();
    if (dim < -2) return s.elementwise();
    if (by_left && dim == -2) return s.global(s.local({-2, {}, {}}), -2);
    if (!by_left && dim == -1) return s.global(s.local({{}, -1, 0}), -1);
    const Operand a = s.part(0, -1);
    const Operand sum(s.summed(apply(*this, a, s.part(1, -2), Tensor())), s.where());
    return s.input(2).defined() ? sum + s.part(2, {}) : Tensor(sum);
  }
};

Tensor matmul_of_matrices(const Operand& a, const Tensor& b) {
  return apply(Matmul{"matmul"}, a, b, Tensor());
}

// `linear` under autocast, of rows in bf16, and a weight and a bias in f32. One kernel rounds both,
// and their gradients are written in f32, so that they need no casts.
// Rule of mixed_linear: with b rounded to bf16: da = g·b, db = gᵀ·a, dc = Σ g
struct MixedLinear {
  Source where;
  bool is_inference;
  Traits traits() const { return {"mixed_linear", Save::inputs, Autocast::none}; }
  Array forward(Arrays in) const {
    const auto rounded = [](const Array& x) {
      return x.defined() ? Array::empty(x.shape(), DType::bf16, x.device()) : x;
    };
    const Array given = in.inputs[2].defined() ? in[2].contiguous() : Array();
    Array out = is_inference ? linear_for_inference(in[0], in[1], given) : Array();
    if (out.defined()) return out;
    const Array weight = rounded(in[1]);
    const Array bias = rounded(given);
    backend(weight.device()).round_both(in[1].contiguous(), given, weight, bias);
    // A sharded weight is gathered again for backward, so no whole copy stays.
    if (in.auxiliary != nullptr && context().active.unshard == nullptr) *in.auxiliary = weight;
    return matrix_product(in[0], weight.transpose(0, 1), bias);
  }
  Contributions fused_backward(const Pullback& p) const {
    const Array g = array_of(p.gradient()).contiguous();
    const auto to_weight = [&] {
      if (g.size() == 0) return constant(Array::full(p.shape(1), 0, DType::f32, g.device()));
      const Array x = array_of(p.input(0)).contiguous();
      const auto as_batch = [](const Array& a) {
        return a.reshape({1, a.shape()[0], a.shape()[1]});
      };
      const Array sum = Array::empty(p.shape(1), DType::f32, g.device());
      backend(g.device()).matmul(as_batch(g).transpose(1, 2), as_batch(x), {}, as_batch(sum));
      return constant(sum);
    };
    const auto to_input = [&] {
      const Array kept = p.auxiliary();
      return constant(
          matrix_product(g, kept.defined() ? kept : array_of(p.input(1)).to(DType::bf16)));
    };
    return p.each(to_input, to_weight, [&] {
      return constant(reduce("linear", formulas::Sum{}, g, {0}, DType::f32).reshape(p.shape(2)));
    });
  }
  Tensor split(const Split& given) const {
    if (!is_global(given.input(0)) || layout_of(given.input(0)).dim != 0) return {};
    const Split s = given.led_by(0);
    return s.global(s.local({0, {}, {}}), 0);
  }
  Tensor twin(Inputs in) const {
    const MixedPrecision autocast;
    return apply(Matmul{"linear"}, {in[0], where}, matrix_transpose(in[1]), in[2]);
  }
};

Tensor linear_of_rows(const Operand& x, const Tensor& weight, const Tensor& bias) {
  const auto is_wide = [&](const Tensor& parameter) {
    return parameter.dtype() == DType::f32 && parameter.device() == x.device() &&
           !is_global(parameter);
  };
  const bool is_mixed = MixedPrecision::is_on() && computed(x.dtype()) == DType::f32 &&
                        is_wide(weight) && (!bias.defined() || is_wide(bias)) &&
                        weight.size() > 0 && has_fused(x.device(), Fused::mixed_precision);
  const bool is_inference =
      weight.is_variable() && !is_recorded(x) && !is_recorded(weight) && !is_recorded(bias);
  // With a frozen weight, `Matmul` does not keep x.
  if (!is_mixed || (is_recorded(x) && !is_recorded(weight)))
    return apply(Matmul{"linear", is_inference}, x, matrix_transpose(weight), bias);
  const Source where = x.where();
  return apply(MixedLinear{where, is_inference},
               {x.dtype() == DType::bf16 ? Tensor(x) : x.to(DType::bf16, where), where}, weight,
               bias);
}

/// Where several matrices of `a` meet the same one of `b`, as the heads in grouped-query attention
/// do, they become the rows of one matrix. Then neither `b` nor its gradient is ever repeated.
Tensor matmul_of_batches(const Operand& a, const Tensor& b) {
  const bool folds = a.ndim() > 2 && b.ndim() > 2 && a.shape()[-3] > 1 && b.shape()[-3] == 1;
  if (!folds || is_global(a) || is_global(b)) return matmul_of_matrices(a, b);
  const auto with_sizes = [&](const Tensor& x, std::int64_t matrices, std::int64_t rows) {
    Shape shape = x.shape();
    shape[-3] = matrices;
    shape[-2] = rows;
    return Operand(reshape({x, a.where()}, shape), a.where());
  };
  const Tensor product = matmul_of_matrices(with_sizes(a, 1, a.shape()[-3] * a.shape()[-2]), b);
  return with_sizes(product, a.shape()[-3], a.shape()[-2]);
}

}  // namespace

Tensor matmul(const Operand& a, const Operand& b) {
  if (a.ndim() == 0 || b.ndim() == 0) {
    fail("matmul: needs at least one dimension on each side, got {} and {}", a.shape(), b.shape());
  }
  const std::int64_t inner = a.shape()[-1];
  if (inner != b.shape()[b.ndim() == 1 ? -1 : -2]) {
    fail("matmul: inner sizes must agree, got {} and {}", a.shape(), b.shape());
  }
  if (a.ndim() >= 2 && b.ndim() >= 2 && (a.ndim() == 2 || b.ndim() > 2))
    return matmul_of_batches(a, b);

  const Source where = a.where();
  Shape shape;
  if (b.ndim() > 2) {  // a vector times a batch
    for (int dim = 0; dim < b.ndim() - 2; ++dim) shape.push_back(b.shape()[dim]);
    shape.push_back(b.shape()[-1]);
    return reshape({matmul_of_matrices({reshape(a, {1, inner}), where}, b), where}, shape);
  }
  // With at most one matrix on the right, all the rows on the left make one matmul.
  for (int dim = 0; dim < a.ndim() - 1; ++dim) shape.push_back(a.shape()[dim]);
  const Tensor rows = reshape(a, {shape.elements(), inner});
  const Tensor right = b.ndim() == 2 ? Tensor(b) : reshape(b, {inner, 1});
  if (b.ndim() == 2) shape.push_back(b.shape()[1]);
  return reshape({matmul_of_matrices({rows, where}, right), where}, shape);
}

Tensor linear(const Operand& x, const Tensor& weight, const Tensor& bias) {
  if (x.ndim() == 0 || weight.ndim() != 2 || x.shape()[-1] != weight.shape()[1]) {
    fail("linear: needs an input [..., inputs] and a weight [outputs, inputs], got {} and {}",
         x.shape(), weight.shape());
  }
  if (bias.defined() && bias.shape() != Shape{weight.shape()[0]}) {
    fail("linear: needs a bias [{}], got {}", weight.shape()[0], bias.shape());
  }
  const Source where = x.where();
  if (x.ndim() == 2) return linear_of_rows(x, weight, bias);
  Shape shape = x.shape();
  shape[-1] = 1;
  const Tensor rows = reshape(x, {shape.elements(), x.shape()[-1]});
  shape[-1] = weight.shape()[0];
  return reshape({linear_of_rows({rows, where}, weight, bias), where}, shape);
}

}  // namespace weft
