// Writing values at indices, where they replace an element or are reduced with it.
#include <weft/autograd/factories.h>

#include "autograd/ops/rules.h"
#include "tensor/kernels/bfloat16.h"

namespace weft {
namespace {

/// What the primitives share. Their inputs are x, the indices and the values.
struct Scatter {
  const char* op;
  int dim;
  formulas::Combination combine;
  std::string attributes() const { return fmt::format("dim={}", dim); }
  Array forward(Arrays in) const {
    return scatter(op, combine, in[0], dim, in[1].broadcast_to(in[2].shape()), in[2]);
  }
  Tensor split(const Split& s) const {
    return s.lead().shape()[s.dim()] == s.input(0).shape()[s.dim()] ? s.outside(dim) : Tensor();
  }

  /// For each value, the element of `y` that it went to.
  Tensor at_targets(const Pullback& p, const Tensor& y) const { return gather(y, dim, p.input(1)); }
  /// For each element, its own term plus those of its values.
  Tensor totals(const Pullback& p, const Tensor& own, const Tensor& of_values) const {
    return scatter_add(own, dim, p.input(1), of_values);
  }
};

// Rule of scatter: da = g where nothing was written, dc = g for the last value at each index
struct ScatterLast : Scatter {
  Traits traits() const { return {"scatter"}; }
  Contributions backward(const Pullback& p) const {
    const Tensor indices = p.input(1);
    const auto to_values = [&] {
      Shape shape(std::vector<int>(indices.ndim(), 1));
      shape[dim] = indices.shape()[dim];
      const Tensor order =
          broadcast_to(reshape(arange(shape[dim], indices.device()), shape), indices.shape());
      shape = indices.shape();
      shape[dim] = p.shape(0)[dim];
      const Tensor last = apply(*this, broadcast_to(zeros({}, like(order)), shape), indices, order);
      return where(equal(at_targets(p, last), order), at_targets(p, p.gradient()), 0);
    };
    return p.each([&] { return scatter(p.gradient(), dim, indices, 0); }, [] { return Tensor(); },
                  to_values);
  }
  static Tensor jvp(const Pushforward& p) { return p.linear(); }
};

// Rule of scatter_extreme: the elements and values that attain the extreme share g evenly
struct ScatterExtreme : Scatter {
  Traits traits() const { return {"scatter_extreme", Save::everything}; }
  Contributions backward(const Pullback& p) const {
    const Tensor y = detach(p.output());
    const Tensor own = attains(p.input(0), y).to(y.dtype());
    const Tensor picked = attains(p.input(2), at_targets(p, y)).to(y.dtype());
    const Tensor share = p.gradient() / totals(p, own, picked);
    return p.each([&] { return own * share; }, [] { return Tensor(); },
                  [&] { return picked * at_targets(p, share); });
  }
};

// Zeros cannot be divided out, so they are counted apart. The sum of the zeros stands for a single
// one, which keeps the second derivatives exact.
// Rule of scatter_product: each factor gets g times the product of the others
struct ScatterProduct : Scatter {
  Traits traits() const { return {"scatter_product", Save::inputs}; }
  Contributions backward(const Pullback& p) const {
    struct Factors {
      explicit Factors(const Tensor& x)
          : count(equal(x, 0).to(x.dtype())), nonzero(x * (1 - count) + count), zeros(x * count) {}
      Tensor count;
      Tensor nonzero;
      Tensor zeros;
    };
    const Factors own(p.input(0));
    const Factors values(p.input(2));
    const Tensor scaled = p.gradient() * apply(*this, own.nonzero, p.input(1), values.nonzero);
    const Tensor count = totals(p, own.count, values.count);
    const Tensor zeros = totals(p, own.zeros, values.zeros);
    const auto to = [&](const Factors& x, const auto& seen) {
      const Tensor others = seen(count) - x.count;
      const Tensor factor =
          where(equal(others, 1), seen(zeros) - x.zeros, equal(others, 0).to(others.dtype()));
      return seen(scaled) / x.nonzero * factor;
    };
    return p.each([&] { return to(own, std::identity()); }, [] { return Tensor(); },
                  [&] { return to(values, [&](const Tensor& y) { return at_targets(p, y); }); });
  }
};

void check_shapes(const char* op, const Shape& x, int dim, const Shape& indices,
                  const Shape& values) {
  Shape shape = x;
  if (values.size() == x.size()) shape[dim] = values[dim];
  if (values != shape || indices.size() != x.size() || indices[dim] != shape[dim] ||
      broadcast_shapes(op, indices, shape) != shape) {
    fail(
        "{}: needs values like {} outside dimension {}, and indices as long as they are along it, "
        "which broadcast to them; got {} and {}",
        op, x, dim, values, indices);
  }
}

/// `value`, in the shape of the values that the indices would place in `x`.
Tensor for_each_index(const char* op, const Tensor& x, std::int64_t dim, const Tensor& indices,
                      detail::Number value) {
  Shape shape = x.shape();
  const int axis = checked_dim(op, dim, shape);
  if (indices.ndim() == x.ndim()) shape[axis] = indices.shape()[axis];
  return broadcast_to(full({}, value, like(x)), shape);
}

}  // namespace

Tensor scatter_as(const char* op, const formulas::Combination& combine, const Operand& x,
                  std::int64_t dim, const Tensor& indices, const Tensor& values) {
  const Source where = x.where();
  const std::vector<Tensor> in =
      autocast(Autocast::promote, std::array<Tensor, 3>{x, indices, values}, where);
  const Scatter common{op, checked_dim(op, dim, x.shape()), combine};
  check_indices(op, x, indices);
  check_alike(op, meta_of(in[0]), meta_of(in[2]));
  check_shapes(op, x.shape(), common.dim, indices.shape(), values.shape());
  if (std::holds_alternative<formulas::Replace>(combine))
    return apply(ScatterLast{common}, where, in);
  if (x.dtype() == DType::boolean) fail("{}: needs numbers, got bool; convert it with to()", op);
  if (std::holds_alternative<formulas::Add>(combine))
    return Operand(in[0], where) +
           added_into_zeros(op, {in[2], where}, common.dim, indices, x.shape()[dim]);
  return std::holds_alternative<formulas::Multiply>(combine)
             ? apply(ScatterProduct{common}, where, in)
             : apply(ScatterExtreme{common}, where, in);
}

Tensor scatter(const Operand& x, std::int64_t dim, const Tensor& indices, const Tensor& values) {
  return scatter_as("scatter", formulas::Replace{}, x, dim, indices, values);
}

Tensor scatter(const Operand& x, std::int64_t dim, const Tensor& indices, detail::Number value) {
  number("scatter", value, x);  // which refuses one that the dtype cannot hold
  return scatter(x, dim, indices, for_each_index("scatter", x, dim, indices, value));
}

Tensor scatter_add(const Operand& x, std::int64_t dim, const Tensor& indices,
                   const Tensor& values) {
  return scatter_as("scatter_add", formulas::Add{}, x, dim, indices, values);
}

Tensor scatter_reduce(const Operand& x, std::int64_t dim, const Tensor& indices,
                      const Tensor& values, ScatterReduction reduction, ScatterOptions options) {
  constexpr auto op = "scatter_reduce";
  const auto reduced = [&](const formulas::Combination& combine, double neutral) {
    const Tensor start = options.include_self
                             ? Tensor(x)
                             : scatter_as(op, formulas::Replace{}, x, dim, indices,
                                          for_each_index(op, x, dim, indices, neutral));
    return Operand(scatter_as(op, combine, {start, x.where()}, dim, indices, values), x.where());
  };
  switch (reduction) {
    case ScatterReduction::prod: return reduced(formulas::Multiply{}, 1);
    case ScatterReduction::amax: return reduced(formulas::Maximum{}, -INFINITY);
    case ScatterReduction::amin: return reduced(formulas::Minimum{}, INFINITY);
    case ScatterReduction::sum: return reduced(formulas::Add{}, 0);
    case ScatterReduction::mean: break;
  }
  const Operand total = reduced(formulas::Add{}, 0);
  const int axis = checked_dim(op, dim, x.shape());
  const bool is_real = is_floating(total.dtype());
  const Tensor each = on_part(indices, [&](const Operand& own) {
    return ones(own.shape(), {is_real ? computed(total.dtype()) : DType::i64, own.device()});
  });
  const Tensor given = added_into_zeros(op, each, axis, indices, x.shape()[axis]);
  const Tensor count = options.include_self ? given + 1 : clamp(given, 1, INFINITY);
  if (is_real) return total / count.to(total.dtype());
  return floor_divide(total.to(DType::i64), count).to(total.dtype());
}

}  // namespace weft
