#include "autograd/ops/rules.h"

namespace weft {
namespace {

Tensor transposed(const Operand& x) { return transpose(x, -1, -2); }

/// a · b, laid out by columns if asked. A gradient that is laid out like its input spares the
/// optimizer a copy; and a linear layer's input here is its weight, transposed.
Tensor product(const Tensor& a, const Tensor& b, bool by_columns) {
  return by_columns ? transposed(matmul(transposed(b), transposed(a))) : matmul(a, b);
}

bool is_by_columns(const Tensor& x) {
  return array_of(x).strides()[-1] > array_of(x).strides()[-2];
}

// Rule of matmul: da = g·bᵀ, db = aᵀ·g
// Each is summed over the batches that it was broadcast to, and a bias gets Σ g.
Tensor matmul_of_matrices(const Operand& a, const Operand& b, const Tensor& bias = {}) {
  const Array out =
      matrix_product(array_of(a), array_of(b), bias.defined() ? array_of(bias) : Array());
  return record(
      "matmul", a.where(), out, {a, b, bias}, Save::factors,
      [a_columns = is_by_columns(a), b_columns = is_by_columns(b)](const Pullback& p) {
        const Tensor& g = p.gradient();
        return p.each(
            [&] { return sum_to(product(g, transposed(p.input(1)), a_columns), p.shape(0)); },
            [&] { return sum_to(product(transposed(p.input(0)), g, b_columns), p.shape(1)); },
            [&] { return sum_to(g, p.shape(2)); });
      });
}

}  // namespace

Tensor matmul(const Operand& a, const Operand& b) {
  if (must_lower({&a, &b})) return matmul(autocast_bf16(a), autocast_bf16(b));
  check_alike("matmul", array_of(a), array_of(b));
  check_floating("matmul", array_of(a));
  if (a.ndim() == 0 || b.ndim() == 0) {
    fail("matmul: needs at least one dimension on each side, got {} and {}", a.shape(), b.shape());
  }
  const std::int64_t inner = a.shape()[-1];
  if (inner != b.shape()[b.ndim() == 1 ? -1 : -2]) {
    fail("matmul: inner sizes must agree, got {} and {}", a.shape(), b.shape());
  }
  if (a.ndim() >= 2 && b.ndim() >= 2 && (a.ndim() == 2 || b.ndim() > 2))
    return matmul_of_matrices(a, b);

  const Source where = a.where();
  Shape shape;
  if (b.ndim() > 2) {  // a vector times a batch
    for (int dim = 0; dim < b.ndim() - 2; ++dim) shape.push_back(b.shape()[dim]);
    shape.push_back(b.shape()[-1]);
    return reshape({matmul_of_matrices({reshape(a, {1, inner}), where}, b), where}, shape);
  }
  // With at most one matrix on the right, all the rows on the left make one product.
  for (int dim = 0; dim < a.ndim() - 1; ++dim) shape.push_back(a.shape()[dim]);
  const Tensor rows = reshape(a, {shape.elements(), inner});
  const Tensor right = b.ndim() == 2 ? Tensor(b) : reshape(b, {inner, 1});
  if (b.ndim() == 2) shape.push_back(b.shape()[1]);
  return reshape({matmul_of_matrices({rows, where}, right), where}, shape);
}

Tensor linear(const Operand& x, const Tensor& weight, const Tensor& bias) {
  if (must_lower({&x, &weight, &bias}))
    return linear(autocast_bf16(x), autocast_bf16({weight, x.where()}),
                  autocast_bf16({bias, x.where()}));
  check_alike("linear", array_of(x), array_of(weight));
  check_floating("linear", array_of(x));
  if (x.ndim() == 0 || weight.ndim() != 2 || x.shape()[-1] != weight.shape()[1]) {
    fail("linear: needs an input [..., inputs] and a weight [outputs, inputs], got {} and {}",
         x.shape(), weight.shape());
  }
  if (bias.defined()) check_alike("linear", array_of(x), array_of(bias));
  if (bias.defined() && bias.shape() != Shape{weight.shape()[0]}) {
    fail("linear: needs a bias [{}], got {}", weight.shape()[0], bias.shape());
  }
  const Source where = x.where();
  if (x.ndim() == 2) return matmul_of_matrices(x, transposed(weight), bias);
  Shape shape = x.shape();
  shape[-1] = 1;
  const Tensor rows = reshape(x, {shape.elements(), x.shape()[-1]});
  shape[-1] = weight.shape()[0];
  return reshape({matmul_of_matrices({rows, where}, transposed(weight), bias), where}, shape);
}

}  // namespace weft
