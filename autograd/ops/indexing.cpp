// Picking elements by index, and adding them back: each is the other's adjoint.
#include <weft/autograd/factories.h>

#include "autograd/ops/rules.h"

namespace weft {
namespace {

Tensor take(const char* op, const Operand& x, int dim, const Array& index);

// Rule of scatter_add: dx = g at the indices
Tensor put(const char* op, const Operand& x, int dim, const Array& index, std::int64_t size) {
  return record(
      "scatter_add", x.where(), scatter_add(op, array_of(x), dim, index, size), {x}, Save::nothing,
      [=](const Pullback& p) { return Contributions{take(op, p.gradient(), dim, index)}; });
}

// Rule of gather, index_select, sort, topk, Embedding: dx = g added into zeros at the indices
// Rule of max_pool2d, adaptive_max_pool2d, cross_entropy: dx = g where x was picked, else 0
Tensor take(const char* op, const Operand& x, int dim, const Array& index) {
  return record(op, x.where(), gather(op, array_of(x), dim, index), {x}, Save::nothing,
                [=](const Pullback& p) {
                  return Contributions{put(op, p.gradient(), dim, index, p.shape(0)[dim])};
                });
}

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
  Shape shape = x.shape();
  along[axis] = shape[axis] = indices.size();
  return take("index_select", x, axis, array_of(indices).reshape(along).broadcast_to(shape));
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
  Shape shape = x.shape();
  shape[axis] = indices.shape()[axis];
  return take(op, x, axis, array_of(indices).broadcast_to(shape));
}

Tensor gather(const Operand& x, std::int64_t dim, const Tensor& indices) {
  return gather_as("gather", x, dim, indices);
}

Tensor scatter_add(const Operand& x, std::int64_t dim, const Tensor& indices,
                   const Tensor& values) {
  if (must_raise(x, values))
    return scatter_add(autocast_f32(x), dim, indices, autocast_f32(values));
  const int axis = checked_dim("scatter_add", dim, x.shape());
  check_indices("scatter_add", x, indices);
  check_alike("scatter_add", array_of(x), array_of(values));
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
  return x + put("scatter_add", {values, x.where()}, axis, array_of(indices).broadcast_to(shape),
                 x.shape()[axis]);
}

Tensor one_hot(const Operand& indices, std::int64_t classes) {
  check_indices("one_hot", indices, indices);
  if (classes < 0) fail("one_hot: the number of classes must not be negative, got {}", classes);
  const Tensor column = unsqueeze(indices, -1);
  return put("one_hot", ones_like(column), indices.ndim(), array_of(column), classes);
}

}  // namespace weft
