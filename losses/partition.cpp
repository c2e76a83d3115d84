#include "losses/partition.h"

#include <weft/autograd/factories.h>
#include <weft/autograd/scopes.h>

#include <cmath>

#include "autograd/ops/rules.h"
#include "tensor/backend.h"

namespace weft::losses {
namespace {

/// Calls `body(some queries, their scores, their first row)`, for at least one tile. On the CPU a
/// tile should stay in the cache, and on a GPU it should fill the card.
void for_each_tile(const Tensor& queries, const Tensor& keys, const Tensor& left_out,
                   const auto& body) {
  const NoGrad no_grad;
  const MixedPrecision in_full(false);
  const std::int64_t count = queries.shape()[0];
  const std::int64_t tile = queries.device().is_cpu() ? 128 : 1024;
  for (std::int64_t begin = 0; begin == 0 || begin < count; begin += tile) {
    const std::int64_t end = std::min(begin + tile, count);
    const Tensor some = slice(queries, 0, begin, end);
    const Array scores = array_of(linear(some, keys)).contiguous();
    const Shape places{end - begin, left_out.shape()[1], 1};
    backend(scores.device())
        .scatter_add("log_partition",
                     Array::full(places, -INFINITY, scores.dtype(), scores.device()),
                     array_of(left_out).slice(0, begin, end).reshape(places),
                     scores.reshape({end - begin, keys.shape()[0], 1}));
    body(some, constant(scores), begin);
  }
}

}  // namespace

Tensor plain_log_partition(const Tensor& queries, const Tensor& keys, const Tensor& left_out) {
  const MixedPrecision in_full(false);
  const Tensor never = full(left_out.shape(), -INFINITY, like(queries));
  return logsumexp(scatter_add(linear(queries, keys), 1, left_out, never), 1);
}

// With p = softmax(scores): dqueries = g ∘ (p · keys), and dkeys = pᵀ · (g ∘ queries)
Tensor log_partition(const Operand& queries, const Tensor& keys, const Tensor& left_out) {
  std::vector<Tensor> parts;
  for_each_tile(queries, keys, left_out, [&](const Tensor&, const Tensor& scores, std::int64_t) {
    parts.push_back(logsumexp(scores, 1));
  });
  // Rule of log_partition: with p = softmax(a·bᵀ): da = g·(p·b), db = pᵀ·(g·a)
  const auto rule = [left_out](const Pullback& p) {
    if (Recording::is_on()) {
      return p.through([&](const std::vector<Tensor>& in) {
        return plain_log_partition(in[0], in[1], left_out);
      });
    }
    std::vector<Tensor> to_queries;
    Tensor to_keys;
    for_each_tile(p.input(0), p.input(1), left_out,
                  [&](const Tensor& some, const Tensor& scores, std::int64_t begin) {
                    const Tensor g =
                        unsqueeze(slice(p.gradient(), 0, begin, begin + some.shape()[0]), 1);
                    const Tensor shares = softmax(scores, 1);
                    to_queries.push_back(g * matmul(shares, p.input(1)));
                    if (!p.wants(1)) return;
                    const Tensor part = matmul(transpose(shares, 0, 1), g * some);
                    to_keys = to_keys.defined() ? to_keys + part : part;
                  });
    return Contributions{cat(to_queries), to_keys};
  };
  return record("log_partition", queries.where(), array_of(cat(parts)), {queries, keys},
                Save::inputs, rule);
}

}  // namespace weft::losses
