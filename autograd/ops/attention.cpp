#include <weft/autograd/factories.h>

#include "autograd/ops/rules.h"

namespace weft {
namespace {

/// The queries whose scores exist at one time.
constexpr std::int64_t block = 256;

/// From simple ops, for queries from number `first` on. The inputs are q, k, v and perhaps a mask.
Tensor attend(const std::vector<Tensor>& in, double scale, bool causal, std::int64_t first) {
  const Tensor& mask = in[3];
  Tensor scores = matmul(in[0] * scale, transpose(in[1], -1, -2));
  if (mask.defined())
    scores = mask.dtype() == DType::boolean ? where(mask, scores, -INFINITY) : scores + mask;
  if (causal) {
    const Tensor seen = tril(
        ones({scores.shape()[-2], scores.shape()[-1]}, {DType::boolean, scores.device()}), first);
    scores = where(seen, scores, -INFINITY);
  }
  if (!mask.defined() || scores.size() == 0) return matmul(softmax(scores, -1), in[2]);
  // The softmax of a query that sees nothing would be NaN.
  const Tensor is_blind = equal(max(detach(scores), -1, {.keepdims = true}), -INFINITY);
  return where(is_blind, 0, matmul(softmax(where(is_blind, 0, scores), -1), in[2]));
}

void check_shapes(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask) {
  check_floating("attention", array_of(q));
  check_alike("attention", array_of(q), array_of(k));
  check_alike("attention", array_of(q), array_of(v));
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
  (mask.dtype() == DType::boolean ? check_device : check_alike)("attention", array_of(q),
                                                                array_of(mask));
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
  if (must_lower({&q, &k, &v, &options.mask})) {
    return attention(autocast_bf16(q), autocast_bf16(k), autocast_bf16(v),
                     {autocast_bf16(options.mask), options.causal, options.scale});
  }
  const MixedPrecision as_given(false);
  check_shapes(q, k, v, options.mask);
  const std::int64_t queries = q.shape()[-2];
  const double scale = options.scale.value_or(
      1 / std::sqrt(static_cast<double>(std::max<std::int64_t>(q.shape()[-1], 1))));
  const bool causal = options.causal;
  if (queries <= block) return attend({q, k, v, options.mask}, scale, causal, 0);

  std::vector<Tensor> parts;
  for (std::int64_t first = 0; first < queries; first += block) {
    const std::int64_t end = std::min(first + block, queries);
    // The slices are taken inside, so that the tape adds each block's gradients up as they come.
    const auto of_block = [=](const std::vector<Tensor>& in) {
      const std::int64_t keys = std::min(causal ? end : INT64_MAX, in[1].shape()[-2]);
      Tensor mask = in[3];
      if (mask.defined() && mask.ndim() >= 2 && mask.shape()[-2] > 1)
        mask = slice(mask, -2, first, end);
      if (mask.defined() && mask.ndim() >= 1 && mask.shape()[-1] > 1)
        mask = slice(mask, -1, 0, keys);
      return attend({slice(in[0], -2, first, end), slice(in[1], -2, 0, keys),
                     slice(in[2], -2, 0, keys), mask},
                    scale, causal, first);
    };
    const std::vector<Tensor> inputs{q, k, v, options.mask};
    const Array value = [&] {
      const NoGrad no_grad;
      return array_of(of_block(inputs));
    }();
    // Rule of attention: softmax(a·bᵀ)·c is computed again from simple ops, whose rules take over
    parts.push_back(record("attention", q.where(), value, inputs, Save::inputs,
                           [of_block](const Pullback& p) { return p.through(of_block); }));
  }
  return cat(parts, -2, q.where());
}

}  // namespace weft
