#include <weft/autograd/factories.h>

#include "autograd/ops/rules.h"

namespace weft {
namespace {

/// The queries whose scores exist at one time.
constexpr std::int64_t block = 256;

/// From plain ops, for queries from number `first` on.
Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask, double scale,
              bool causal, std::int64_t first) {
  Tensor scores = matmul(q * scale, transpose(k, -1, -2));
  if (mask.defined())
    scores = mask.dtype() == DType::boolean ? where(mask, scores, -INFINITY) : scores + mask;
  if (causal) {
    const Tensor seen = tril(
        ones({scores.shape()[-2], scores.shape()[-1]}, {DType::boolean, scores.device()}), first);
    scores = where(seen, scores, -INFINITY);
  }
  if (!mask.defined() || scores.size() == 0) return matmul(softmax(scores, -1), v);
  // The softmax of a query that sees nothing would be NaN.
  const Tensor sees_nothing = equal(max(detach(scores), -1, {.keepdims = true}), -INFINITY);
  return where(sees_nothing, 0, matmul(softmax(where(sees_nothing, 0, scores), -1), v));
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

void check_shapes(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask) {
  check_floating("attention", meta_of(q));
  check_alike("attention", meta_of(q), meta_of(k));
  check_alike("attention", meta_of(q), meta_of(v));
  if (std::min({q.ndim(), k.ndim(), v.ndim()}) < 2 || q.shape()[-1] != k.shape()[-1] ||
      k.shape()[-2] != v.shape()[-2]) {
    fail(
        "attention: needs q [..., queries, width], k [..., keys, width] and v [..., keys, any], "
        "got {}, {} and {}",
        q.shape(), k.shape(), v.shape());
  }
  const auto batch_of = [](const Tensor& x) {
    return Shape(std::vector(x.shape().begin(), x.shape().end() - 2));
  };
  Shape scores = broadcast_shapes("attention", batch_of(q),
                                  broadcast_shapes("attention", batch_of(k), batch_of(v)));
  if (!mask.defined()) return;
  (mask.dtype() == DType::boolean ? check_device : check_alike)("attention", meta_of(q),
                                                                meta_of(mask));
  scores.push_back(q.shape()[-2]);
  scores.push_back(k.shape()[-2]);
  if (broadcast_shapes("attention", scores, mask.shape()) != scores)
    fail("attention: the mask must broadcast to {}, got {}", scores, mask.shape());
  if (mask.ndim() > 2 && mask.ndim() < scores.size() && batch_of(mask).elements() != 1) {
    fail(
        "attention: a mask of shape {} could be for the batch or for the heads of {}; give it all "
        "{} dimensions, as unsqueeze(mask, 1) does for the batch",
        mask.shape(), scores, scores.size());
  }
}

}  // namespace

Tensor attention(const Operand& q, const Tensor& k, const Tensor& v,
                 const AttentionOptions& options) {
  const std::vector<Tensor> in =
      autocast(Autocast::bf16, std::array<Tensor, 4>{q, k, v, options.mask}, q.where());
  const MixedPrecision as_given(false);
  check_shapes(in[0], in[1], in[2], in[3]);
  const std::int64_t queries = q.shape()[-2];
  const double scale = options.scale.value_or(
      1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(q.shape()[-1], 1))));
  if (queries <= block) return attend(in[0], in[1], in[2], in[3], scale, options.causal, 0);

  std::vector<Tensor> parts;
  for (std::int64_t first = 0; first < queries; first += block) {
    const AttentionBlock part{scale, options.causal, first, std::min(first + block, queries)};
    parts.push_back(apply(part, q.where(), in));
  }
  return cat(parts, -2, q.where());
}

}  // namespace weft
