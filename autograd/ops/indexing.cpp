// Picking elements by index, and adding them back: each is the other's adjoint.
#include <weft/autograd/factories.h>

#include "autograd/ops/rules.h"

namespace weft {
namespace {

// The indices, which are the second input of both, broadcast outside `dim`.

// Rule of scatter_add: da = g at the indices
struct ScatterAdd {
  const char* op;
  int dim;
  std::int64_t size;
  Traits traits() const { return {"scatter_add"}; }
  std::string attributes() const { return fmt::format("dim={}, size={}", dim, size); }
  Array forward(Arrays in) const {
    return scatter_add(op, in[0], dim, in[1].broadcast_to(in[0].shape()), size);
  }
  Tensor backward(const Pullback& p) const { return gather_as(op, p.gradient(), dim, p.input(1)); }
  Tensor split(const Split& s) const {
    return s.dim() == dim ? s.summed(s.local({dim, dim})) : s.elementwise();
  }
};

// Rule of gather, index_select, sort, topk, Embedding: da = g added into zeros at the indices
// Rule of max_pool2d, adaptive_max_pool2d, cross_entropy: da = g where a was picked, else 0
struct Gather {
  const char* op;
  int dim;
  Traits traits() const { return {op}; }
  std::string attributes() const { return fmt::format("dim={}", dim); }
  Array forward(Arrays in) const {
    Shape shape = in[0].shape();
    shape[dim] = in[1].shape()[dim];
    return gather(op, in[0], dim, in[1].broadcast_to(shape));
  }
  Tensor backward(const Pullback& p) const {
    return apply(ScatterAdd{op, dim, p.shape(0)[dim]}, p.gradient(), p.input(1));
  }
  // As in an embedding, a rank can look its own indices up in the whole of `x`.
  Tensor split(const Split& s) const {
    if (!is_global(s.input(1)) || layout_of(s.input(1)).dim != dim) return s.outside(dim);
    return s.led_by(1).global(s.led_by(1).local({{}, dim}), dim);
  }
};

void check_indices(const char* op, const Tensor& x, const Tensor& indices) {
  if (indices.dtype() != DType::i64) fail("{}: indices must be i64, got {}", op, indices.dtype());
  if (indices.device() != x.device()) {
    fail("{}: devices must agree, got {} and indices on {}", op, x.device(), indices.device());
  }
}

}  // namespace

Tensor index_select(const Operand& x, std::int64_t dim, const Tensor& indices) {
  const int axis = checked_dim("index_select", dim, x.shape());
  check_indices("index_select", x, indices);
  if (indices.ndim() != 1) {
    fail("index_select: indices must have one dimension, got shape {}", indices.shape());
  }
  Shape along(std::vector<int>(x.ndim(), 1));
  along[axis] = indices.size();
  return apply(Gather{"index_select", axis}, x, reshape(indices, along));
}

Tensor gather_as(const char* op, const Operand& x, std::int64_t dim, const Tensor& indices) {
  const int axis = checked_dim(op, dim, x.shape());
  check_indices(op, x, indices);
  bool fits = indices.ndim() == x.ndim();
  for (int other = 0; fits && other < x.ndim(); ++other) {
    const std::int64_t size = indices.shape()[other];
    fits = other == axis || size == 1 || size == x.shape()[other];
  }
  if (!fits) {
    fail("{}: outside dimension {}, indices of shape {} must broadcast to {}", op, dim,
         indices.shape(), x.shape());
  }
  return apply(Gather{op, axis}, x, indices);
}

Tensor gather(const Operand& x, std::int64_t dim, const Tensor& indices) {
  return gather_as("gather", x, dim, indices);
}

Tensor scatter_add(const Operand& x, std::int64_t dim, const Tensor& indices,
                   const Tensor& values) {
  const std::vector<Tensor> in =
      autocast(Autocast::promote, std::array<Tensor, 2>{x, values}, x.where());
  const int axis = checked_dim("scatter_add", dim, x.shape());
  check_indices("scatter_add", x, indices);
  check_alike("scatter_add", meta_of(in[0]), meta_of(in[1]));
  if (x.dtype() == DType::boolean)
    fail("scatter_add: needs numbers, got bool; convert it with to()");
  Shape shape = x.shape();
  if (values.ndim() == x.ndim()) shape[axis] = values.shape()[axis];
  if (values.shape() != shape || indices.ndim() != x.ndim() ||
      indices.shape()[axis] != shape[axis] ||
      broadcast_shapes("scatter_add", indices.shape(), shape) != shape) {
    fail(
        "scatter_add: needs values like {} outside dimension {}, and indices as long as they are "
        "along it, which broadcast to them; got {} and {}",
        x.shape(), dim, values.shape(), indices.shape());
  }
  const ScatterAdd into_zeros{"scatter_add", axis, x.shape()[axis]};
  return Operand(in[0], x.where()) + apply(into_zeros, {in[1], x.where()}, indices);
}

Tensor one_hot(const Operand& indices, std::int64_t classes) {
  check_indices("one_hot", indices, indices);
  if (classes < 0) fail("one_hot: the number of classes must not be negative, got {}", classes);
  const Tensor column = unsqueeze(indices, -1);
  return apply(ScatterAdd{"one_hot", indices.ndim(), classes}, ones_like(column), column);
}

}  // namespace weft
