// Attention: one fused kernel where the backend has one that suits, and else plain ops on blocks of
// queries.
#include <weft/autograd/factories.h>

#include "autograd/ops/rules.h"
#include "tensor/backend.h"

namespace weft {
namespace {

/// The queries whose scores exist at one time.
constexpr std::int64_t block = 256;

/// From plain ops, for queries from number `first` on.
Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask, double scale,
              bool causal, std::int64_t first,
              const std::function<Tensor(const Tensor&)>& dropped = std::identity()) {
  Tensor scores = matmul(q * scale, transpose(k, -1, -2));
  if (mask.defined())
    scores = mask.dtype() == DType::boolean ? where(mask, scores, -INFINITY) : scores + mask;
  if (causal) {
    const Tensor seen = tril(
        ones({scores.shape()[-2], scores.shape()[-1]}, {DType::boolean, scores.device()}), first);
    scores = where(seen, scores, -INFINITY);
  }
  if (!mask.defined() || scores.size() == 0) return matmul(dropped(softmax(scores, -1)), v);
  // The softmax of a query that sees nothing would be NaN.
  const Tensor sees_nothing = equal(max(detach(scores), -1, {.keepdims = true}), -INFINITY);
  return where(sees_nothing, 0, matmul(dropped(softmax(where(sees_nothing, 0, scores), -1)), v));
}

// A block of queries. With only a twin, it saves no scores and computes them again for backward.
// Rule of attention: softmax(a·bᵀ)·c is computed again from simple ops, whose rules take over
struct AttentionBlock {
  double scale;
  bool causal;
  std::int64_t first;
  std::int64_t end;
  Traits traits() const { return {"attention", Save::inputs}; }
  std::string attributes() const {
    return fmt::format("scale={}, causal={}, first={}, end={}", scale, causal, first, end);
  }
  Tensor split(const Split& s) const {
    return s.dim() < s.lead().ndim() - 2 ? s.elementwise() : Tensor();
  }
  // The slices are taken inside, so that the tape adds each block's gradients up as they come.
  Tensor twin(Inputs in) const {
    const std::int64_t keys = std::min(causal ? end : INT64_MAX, in[1].shape()[-2]);
    Tensor mask = in[3];
    if (mask.defined() && mask.ndim() >= 2 && mask.shape()[-2] > 1)
      mask = slice(mask, -2, first, end);
    if (mask.defined() && mask.ndim() >= 1 && mask.shape()[-1] > 1) mask = slice(mask, -1, 0, keys);
    const Tensor q = slice(in[0], -2, first, end);
    const Tensor k = slice(in[1], -2, 0, keys);
    return attend(q, k, slice(in[2], -2, 0, keys), mask, scale, causal, first);
  }
};

/// The twin of the fused kernels. As in those, the scores of bf16 are in f32.
Tensor attend_by_blocks(Inputs given, double scale, bool causal, Source where) {
  std::vector<Tensor> in;
  for (const Tensor& x : given) in.push_back(widened({x, where}));
  const std::int64_t queries = in[0].shape()[-2];
  if (queries <= block)
    return attend(in[0], in[1], in[2], in[3], scale, causal, 0).to(given[0].dtype(), where);
  std::vector<Tensor> parts;
  for (std::int64_t first = 0; first < queries; first += block) {
    const AttentionBlock part{scale, causal, first, std::min(first + block, queries)};
    parts.push_back(apply(part, where, in));
  }
  return cat(parts, -2, where).to(given[0].dtype(), where);
}

Shape leading_dimensions(const Shape& matrices) {
  return std::vector(matrices.begin(), matrices.end() - 2);
}

/// [the broadcast batch of q, k and v..., rows, columns].
Shape batched(const Shape& q, const Shape& k, const Shape& v, std::int64_t rows,
              std::int64_t columns) {
  Shape shape =
      broadcast_shapes("attention", leading_dimensions(q),
                       broadcast_shapes("attention", leading_dimensions(k), leading_dimensions(v)));
  shape.push_back(rows);
  shape.push_back(columns);
  return shape;
}

/// Third `index` of [batch, tokens, 3, heads, width], as [batch, heads, tokens, width].
Array third_of(const Array& qkv, int index) {
  const Shape& shape = qkv.shape();
  return qkv.slice(2, index, index + 1)
      .reshape({shape[0], shape[1], shape[3], shape[4]})
      .transpose(1, 2);
}
Tensor third_of(const Tensor& qkv, int index) { return transpose(select(qkv, 2, index), 1, 2); }

void set_statistics(Attention& a, const Array& both) {
  const Shape rows{a.q.shape()[0], a.q.shape()[1], a.q.shape()[2]};
  a.log_sums = both.slice(0, 0, 1).reshape(rows);
  a.shifts = both.slice(0, 1, 2).reshape(rows);
}

// Of q, k, v and a mask; or, if it is packed, of qkv, two undefined inputs and a mask.
// Rule of fused_attention: with P = softmax(a·bᵀ) and S = P·(g·cᵀ - Σ P·(g·cᵀ)): da = S·b, db = Sᵀ·a, dc = Pᵀ·g
struct FusedAttention {
  double scale;
  bool causal;
  bool is_packed;
  Source where;
  Traits traits() const {
    return {"fused_attention", Save::everything, Autocast::none, Derivative::by_rule,
            Fused::attention};
  }
  std::string attributes() const {
    return fmt::format("scale={}, causal={}, packed={}", scale, causal, is_packed);
  }
  /// The inputs as the kernels take them, and the shape of the result.
  std::pair<Attention, Shape> problem(Arrays in) const {
    const auto part = [&](int index) {
      const Array& given = in[is_packed ? 0 : index];
      const Array x = given.strides()[-1] == 1 ? given : given.contiguous();
      return is_packed ? third_of(x, index) : x;
    };
    const std::array x{part(0), part(1), part(2)};
    const auto shape = [&](std::int64_t rows, std::int64_t columns) {
      return batched(x[0].shape(), x[1].shape(), x[2].shape(), rows, columns);
    };
    const auto by_head = [&](const Array& matrices, std::int64_t rows, std::int64_t columns) {
      const Shape all = shape(rows, columns);
      const std::int64_t heads = all.size() > 2 ? all[-3] : 1;
      return matrices.broadcast_to(all).reshape(
          {leading_dimensions(all).elements() / heads, heads, rows, columns});
    };
    const auto whole = [&](const Array& a) { return by_head(a, a.shape()[-2], a.shape()[-1]); };
    const std::int64_t queries = x[0].shape()[-2];
    const Array mask = in.inputs[3].defined() ? by_head(in[3], queries, x[1].shape()[-2]) : Array();
    return {{whole(x[0]), whole(x[1]), whole(x[2]), {}, mask, scale, causal},
            shape(queries, x[2].shape()[-1])};
  }
  Array forward(Arrays in) const {
    // A rank's part of a global tensor may be empty.
    if (in[0].size() == 0 || (!is_packed && in[1].size() * in[2].size() == 0))
      return array_of(twin(in.inputs));
    auto [a, shape] = problem(in);
    const Shape rows{a.q.shape()[0], a.q.shape()[1], a.q.shape()[2]};
    // If the heads lie side by side in q, they do in the result, and joining them is a view.
    const Dims order = a.q.strides()[1] < a.q.strides()[2] ? Dims{0, 2, 1, 3} : row_major(4);
    a.out = Array::empty({rows[0], rows[1], rows[2], shape[-1]}, order, a.q.dtype(), a.q.device());
    const Array statistics = in.auxiliary != nullptr
                                 ? Array::empty({2, rows.elements()}, DType::f32, a.q.device())
                                 : Array();
    if (statistics.defined()) set_statistics(a, statistics);
    if (!backend(a.q.device()).attention(a)) return array_of(twin(in.inputs));
    if (in.auxiliary != nullptr) *in.auxiliary = statistics;
    return a.out.reshape(shape);
  }
  Contributions fused_backward(const Pullback& p) const {
    if (p.wants(3) || !p.auxiliary().defined()) return p.through_twin();
    const std::array saved{p.input(0), p.input(1), p.input(2), p.input(3)};
    auto [a, shape] = problem({saved});
    const Shape by_head{a.q.shape()[0], a.q.shape()[1], a.q.shape()[2], shape[-1]};
    a.out = array_of(p.output()).reshape(by_head);
    set_statistics(a, p.auxiliary());
    const Array given = array_of(p.gradient()).reshape(by_head);
    const Array packed = is_packed ? Array::empty(p.shape(0), a.q.dtype(), a.q.device()) : Array();
    const auto target = [&](int index, const Array& x) {
      return is_packed ? third_of(packed, index) : Array::empty(x.shape(), x.dtype(), x.device());
    };
    const AttentionGradients g{target(0, a.q), target(1, a.k), target(2, a.v),
                               given.laid_out(a.out.memory_order())};
    if (!backend(a.q.device()).attention_backward(a, g)) return p.through_twin();
    if (is_packed) return {constant(packed), {}, {}, {}};
    const auto summed = [&](int index, const Array& gradient) {
      const Shape all =
          batched(p.shape(0), p.shape(1), p.shape(2), gradient.shape()[2], gradient.shape()[3]);
      return sum_to(constant(gradient.reshape(all)), p.shape(index));
    };
    return p.each([&] { return summed(0, g.q); }, [&] { return summed(1, g.k); },
                  [&] { return summed(2, g.v); }, [] { return Tensor(); });
  }
  Tensor split(const Split& s) const {
    if (!is_packed) return s.dim() < s.lead().ndim() - 2 ? s.elementwise() : Tensor();
    if (!is_global(s.input(0)) || layout_of(s.input(0)).dim != 0) return {};
    const Operand mask = s.input(3);
    const bool has_rows = mask.defined() && mask.ndim() == 4 && mask.shape()[0] != 1;
    const Split by_rows = s.led_by(0);
    return by_rows.global(by_rows.local({0, {}, {}, has_rows ? std::optional(0) : std::nullopt}),
                          0);
  }
  Tensor twin(Inputs in) const {
    if (!is_packed) return attend_by_blocks(in, scale, causal, where);
    const std::array parts{third_of(in[0], 0), third_of(in[0], 1), third_of(in[0], 2), in[3]};
    return attend_by_blocks(parts, scale, causal, where);
  }
};

/// Returns the shape of the scores.
Shape check_shapes(const Array& q, const Array& k, const Array& v, const Tensor& mask) {
  check_floating("attention", q);
  check_alike("attention", q, k);
  check_alike("attention", q, v);
  if (std::min({q.ndim(), k.ndim(), v.ndim()}) < 2 || q.shape()[-1] != k.shape()[-1] ||
      k.shape()[-2] != v.shape()[-2]) {
    fail(
        "attention: needs q [..., queries, width], k [..., keys, width] and v [..., keys, any], "
        "got {}, {} and {}",
        q.shape(), k.shape(), v.shape());
  }
  const Shape scores = batched(q.shape(), k.shape(), v.shape(), q.shape()[-2], k.shape()[-2]);
  if (!mask.defined()) return scores;
  (mask.dtype() == DType::boolean ? check_device : check_alike)("attention", q, meta_of(mask));
  if (broadcast_shapes("attention", scores, mask.shape()) != scores)
    fail("attention: the mask must broadcast to {}, got {}", scores, mask.shape());
  if (mask.ndim() > 2 && mask.ndim() < scores.size() &&
      leading_dimensions(mask.shape()).elements() != 1) {
    fail(
        "attention: a mask of shape {} could be for the batch or for the heads of {}; give it all "
        "{} dimensions, as unsqueeze(mask, 1) does for the batch",
        mask.shape(), scores, scores.size());
  }
  return scores;
}

/// Causality with an offset, as a part of the mask.
Tensor with_offset(const Tensor& mask, const Shape& scores, std::int64_t offset, Device device) {
  if (offset >= scores[-1] - 1) return mask;  // even the first query sees every key
  Tensor seen = tril(ones({scores[-2], scores[-1]}, {DType::boolean, device}), offset);
  if (!mask.defined()) return seen;
  return mask.dtype() == DType::boolean ? mask & seen : where(seen, mask, -INFINITY);
}

/// With dropout, on all the weights at once, so that its mask is the one that `dropout` draws.
Tensor attend_with_dropout(Inputs in, const FusedAttention& how, double probability) {
  const auto part = [&](int index) {
    return widened({how.is_packed && index < 3 ? third_of(in[0], index) : in[index], how.where});
  };
  const auto dropped = [&](const Tensor& weights) {
    return dropout({weights, how.where}, probability);
  };
  return attend(part(0), part(1), part(2), part(3), how.scale, how.causal, 0, dropped)
      .to(in[0].dtype(), how.where);
}

/// `given` is as `FusedAttention` takes it.
Tensor attend_to(Inputs given, bool is_packed, const AttentionOptions& options, Source where) {
  std::vector<Tensor> in = autocast(Autocast::bf16, given, where);
  const MixedPrecision as_given(false);
  const auto meta = [&](int index) {
    if (!is_packed) return meta_of(in[index]).meta();
    const Shape& all = in[0].shape();
    return meta_of(in[0]).meta().view_as({all[0], all[3], all[1], all[4]}, row_major(4));
  };
  const Array q = meta(0);
  const Shape scores = check_shapes(q, meta(1), meta(2), in[3]);
  const double scale = options.scale.value_or(
      1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(q.shape()[-1], 1))));
  const std::int64_t offset = options.causal_offset;
  if (offset != 0 && !options.causal) fail("attention: a causal_offset needs causal = true");
  if (offset != 0) in[3] = with_offset(in[3], scores, offset, q.device());
  const FusedAttention fused{scale, options.causal && offset == 0, is_packed, where};
  if (options.dropout != 0) return attend_with_dropout(in, fused, options.dropout);

  // Folding more dimensions into the batch would copy a broadcast mask.
  const bool fits = scores.elements() > 0 && (scores.size() <= 4 || !in[3].defined());
  const bool suits = fits && has_fused(q.device(), Fused::attention) && !is_recorded(in[3]) &&
                     backend(q.device())
                         .suits_attention({q.dtype(), scores[-2], scores[-1], q.shape()[-1],
                                           meta(2).shape()[-1], in[3].defined()});
  return suits ? apply(fused, where, in) : fused.twin(in);
}

}  // namespace

Tensor attention(const Operand& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options) {
  // For grouped queries. A single head broadcasts.
  const auto for_each_head = [&](const Tensor& x) {
    const std::int64_t heads = q.ndim() >= 4 && x.ndim() >= 4 ? x.shape()[-3] : 0;
    const bool is_shared = heads > 1 && q.shape()[-3] > heads && q.shape()[-3] % heads == 0;
    return is_shared ? repeat_interleave({x, q.where()}, q.shape()[-3] / heads, -3) : x;
  };
  return attend_to(std::array<Tensor, 4>{q, for_each_head(k), for_each_head(v), options.mask},
                   false, options, q.where());
}

Tensor self_attention(const Operand& qkv, const AttentionOptions& options) {
  return attend_to(std::array<Tensor, 4>{qkv, {}, {}, options.mask}, true, options, qkv.where());
}

}  // namespace weft
