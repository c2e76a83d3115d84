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

/// Some rows of a matrix, with a sum for them.
struct Band {
  std::int64_t begin;
  Tensor rows;
  Tensor total;

  Tensor part_of(const Tensor& x) const { return slice(x, 0, begin, begin + rows.shape()[0]); }
  void add(const Tensor& term) { total = total.defined() ? total + term : term; }
};

/// Calls `body(a, b, exp((aᵢ · bⱼ - 1) / temperature))` once for each pair of bands of `z`, with 0
/// where a row meets itself, and joins the bands' totals.
Tensor sum_over_pairs(const Tensor& z, double temperature, const auto& body) {
  const NoGrad no_grad;
  const MixedPrecision in_full(false);
  const std::int64_t count = z.shape()[0];
  const std::int64_t size = z.device().is_cpu() ? 384 : 4096;
  std::vector<Band> bands;
  for (std::int64_t begin = 0; begin < count; begin += size)
    bands.push_back({begin, slice(z, 0, begin, std::min(begin + size, count)), {}});
  const Tensor shift = full({count}, -1 / temperature, like(z));
  std::vector<Tensor> totals;
  for (auto a = bands.begin(); a != bands.end(); ++a) {
    const Tensor queries = a->rows / temperature;
    for (auto b = a; b != bands.end(); ++b) {
      const Tensor powers = exp(linear(queries, b->rows, b->part_of(shift)));
      if (a == b) copy_into(Array::number(0, z.dtype()), array_of(powers).diagonal(0));
      body(*a, *b, powers);
    }
    totals.push_back(a->total);
  }
  return cat(totals);
}

}  // namespace

Tensor plain_log_partition(const Tensor& queries, const Tensor& keys, const Tensor& left_out) {
  const MixedPrecision in_full(false);
  const Tensor never = full(left_out.shape(), -INFINITY, like(queries));
  return logsumexp(scatter_add(linear(queries, keys), 1, left_out, never), 1);
}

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

// Rule of mutual_log_partition: with p = g·softmax(x·xᵀ/τ): dx = (p + pᵀ)·x/τ
Tensor mutual_log_partition(const Operand& z, double temperature) {
  const Tensor totals = sum_over_pairs(z, temperature, [](Band& a, Band& b, const Tensor& powers) {
    a.add(sum(powers, 1));
    if (&a != &b) b.add(sum(powers, 0));
  });
  const auto rule = [totals, temperature](const Pullback& p) {
    if (Recording::is_on()) {
      return p.through([&](const std::vector<Tensor>& in) {
        return plain_log_partition(in[0] / temperature, in[0],
                                   unsqueeze(arange(totals.size(), totals.device()), 1));
      });
    }
    const Tensor scales = p.gradient() / (totals * temperature);
    return Contributions{
        sum_over_pairs(p.input(0), temperature, [&](Band& a, Band& b, const Tensor& powers) {
          const Tensor shares = powers * (unsqueeze(a.part_of(scales), 1) + b.part_of(scales));
          a.add(matmul(shares, b.rows));
          if (&a != &b) b.add(matmul(transpose(shares, 0, 1), a.rows));
        })};
  };
  return record("mutual_log_partition", z.where(), array_of(log(totals) + 1 / temperature), {z},
                Save::inputs, rule);
}

}  // namespace weft::losses
