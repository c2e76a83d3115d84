// Ops that move elements and compute nothing. Each is linear, and its rule is its adjoint.
#include "autograd/ops/rules.h"

namespace weft {
namespace {

/// `shape` with its -1, if it has one, worked out.
Shape completed(Shape shape, const Shape& from) {
  const auto* const open = std::find(shape.begin(), shape.end(), -1);
  if (open == shape.end()) return shape;
  const Shape asked = shape;
  const auto dim = open - shape.begin();
  shape[dim] = 1;
  const bool is_known = std::all_of(shape.begin(), shape.end(), [](auto size) { return size > 0; });
  if (!is_known || from.elements() % shape.elements() != 0) {
    fail("reshape: no one size for the -1 turns {} into {}{}", from, asked,
         from.elements() == 0 ? "; flatten() works on zero rows" : "");
  }
  shape[dim] = from.elements() / shape.elements();
  return shape;
}

// Places x among zeros, `begin` places into `dim`.
// Rule of embed: dx = that slice of g
Tensor embed(const Operand& x, int dim, std::int64_t begin, const Shape& shape) {
  const std::int64_t end = begin + x.shape()[dim];
  const Array out = Array::full(shape, 0, x.dtype(), x.device());
  copy_into(array_of(x), out.slice(dim, begin, end));
  return record("embed", x.where(), out, {x}, Save::nothing, [=](const Pullback& p) {
    return Contributions{slice(p.gradient(), dim, begin, end)};
  });
}

// Places x on a diagonal among zeros.
// Rule of diag_embed: dx = that diagonal of g
Tensor embed_diagonal(const Operand& x, std::int64_t offset, const Shape& shape) {
  const Array out = Array::full(shape, 0, x.dtype(), x.device());
  copy_into(array_of(x), out.diagonal(offset));
  return record("diag_embed", x.where(), out, {x}, Save::nothing, [offset](const Pullback& p) {
    return Contributions{diagonal(p.gradient(), offset)};
  });
}

}  // namespace

// Rule of reshape: dx = g, in the shape of x
Tensor reshape(const Operand& x, const Shape& shape) {
  return record("reshape", x.where(), array_of(x).reshape(completed(shape, x.shape())), {x},
                Save::nothing,
                [](const Pullback& p) { return Contributions{reshape(p.gradient(), p.shape(0))}; });
}

Tensor flatten(const Operand& x, std::int64_t first) {
  const int from = x.ndim() == 0 && first == 0 ? 0 : checked_dim("flatten", first, x.shape());
  Shape shape;
  for (int dim = 0; dim < from; ++dim) shape.push_back(x.shape()[dim]);
  shape.push_back(1);
  for (int dim = from; dim < x.ndim(); ++dim) shape[-1] *= x.shape()[dim];
  return reshape(x, shape);
}

// Rule of permute: dx = g, permuted back
Tensor permute(const Operand& x, const Dims& order) {
  Dims checked;
  for (const std::int64_t dim : order) checked.push_back(checked_dim("permute", dim, x.shape()));
  const Dims all = row_major(x.ndim());
  if (!std::is_permutation(checked.begin(), checked.end(), all.begin(), all.end())) {
    fail("permute: the order must name each dimension once, got {} for shape {}", order, x.shape());
  }
  return record("permute", x.where(), array_of(x).permute(checked), {x}, Save::nothing,
                [checked](const Pullback& p) {
                  return Contributions{permute(p.gradient(), inverse(checked))};
                });
}

Tensor transpose(const Operand& x, std::int64_t first, std::int64_t second) {
  Dims order = row_major(x.ndim());
  std::swap(order[checked_dim("transpose", first, x.shape())],
            order[checked_dim("transpose", second, x.shape())]);
  return permute(x, order);
}

// Rule of broadcast_to: dx = g, summed over the copies
Tensor broadcast_to(const Operand& x, const Shape& shape) {
  return record("broadcast_to", x.where(), array_of(x).broadcast_to(shape), {x}, Save::nothing,
                [](const Pullback& p) { return Contributions{sum_to(p.gradient(), p.shape(0))}; });
}

// Rule of slice: dx = g, with zeros around it
Tensor slice(const Operand& x, std::int64_t dim, std::int64_t begin, std::int64_t end) {
  const int axis = checked_dim("slice", dim, x.shape());
  const std::int64_t size = x.shape()[axis];
  const std::int64_t from = begin < 0 ? begin + size : begin;
  const std::int64_t to = end < 0 ? end + size : end;
  if (from < 0 || from > to || to > size) {
    fail("slice: {} to {} is no range within dimension {} of shape {}", begin, end, dim, x.shape());
  }
  return record("slice", x.where(), array_of(x).slice(axis, from, to), {x}, Save::nothing,
                [=](const Pullback& p) {
                  return Contributions{embed(p.gradient(), axis, from, p.shape(0))};
                });
}

// Rule of diagonal: dx = g on that diagonal, with zeros around it
Tensor diagonal(const Operand& x, std::int64_t offset) {
  if (x.ndim() < 2) fail("diagonal: needs at least two dimensions, got shape {}", x.shape());
  return record("diagonal", x.where(), array_of(x).diagonal(offset), {x}, Save::nothing,
                [offset](const Pullback& p) {
                  return Contributions{embed_diagonal(p.gradient(), offset, p.shape(0))};
                });
}

Tensor diag_embed(const Operand& x) {
  Shape shape = x.shape();
  shape.push_back(shape[checked_dim("diag_embed", -1, shape)]);
  return embed_diagonal(x, 0, shape);
}

// Rule of cat: each part gets its slice of g
Tensor cat(const std::vector<Tensor>& parts, std::int64_t dim, Source where) {
  if (parts.empty()) fail("cat: needs at least one tensor");
  if (must_raise(parts)) return cat(autocast_f32(parts, where), dim, where);
  const Array& first = array_of(parts.front());
  const int axis = checked_dim("cat", dim, first.shape());
  std::vector<std::int64_t> starts{0};
  for (const Tensor& part : parts) {
    check_alike("cat", first, array_of(part));
    Shape others = part.shape();
    if (others.size() == first.ndim()) others[axis] = first.shape()[axis];
    if (others != first.shape()) {
      fail("cat: shapes must agree outside dimension {}, got {} and {}", dim, first.shape(),
           part.shape());
    }
    starts.push_back(starts.back() + part.shape()[axis]);
  }

  Shape shape = first.shape();
  shape[axis] = starts.back();
  const Array out = Array::empty(shape, first.memory_order(), first.dtype(), first.device());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    copy_into(array_of(parts[i]), out.slice(axis, starts[i], starts[i + 1]));
  }
  return record("cat", where, out, parts, Save::nothing, [axis, starts](const Pullback& p) {
    Contributions shares;
    for (std::size_t i = 0; i + 1 < starts.size(); ++i) {
      shares.push_back(slice(p.gradient(), axis, starts[i], starts[i + 1]));
    }
    return shares;
  });
}

// Rule of to: dx = g, in the dtype and on the device of x
// A conversion to an integer has no rule.
Tensor Tensor::to(DType dtype, Source where) const {
  const Rule rule = [from = this->dtype()](const Pullback& p) {
    return Contributions{p.gradient().to(from)};
  };
  return record(is_floating(dtype) ? "to" : "to (an integer dtype)", where,
                array_of(*this).to(dtype), {*this}, Save::nothing,
                is_floating(dtype) ? rule : nullptr);
}

Tensor Tensor::to(Device device, Source where) const {
  return record(
      "to", where, array_of(*this).to(device), {*this}, Save::nothing,
      [from = this->device()](const Pullback& p) { return Contributions{p.gradient().to(from)}; });
}

}  // namespace weft
