// All ranks compute the same loss. The all-reduce's adjoint and the seed's 1/N then give every
// variable its gradient, so these layers need no rule of their own.
#include <weft/dist/collectives.h>
#include <weft/nn/tensor_parallel.h>

#include "autograd/distributed/global.h"
#include "autograd/distributed/invariants.h"
#include "dist/group_impl.h"
#include "tensor/fail.h"

namespace weft::nn {
namespace {

void check_call(const char* layer, const Tensor& x, const Tensor& weight, const dist::Group& ranks,
                const dist::Group& replicas) {
  if (x.ndim() == 0 || x.shape()[-1] != weight.shape()[1])
    fail("{}: the input's last size must be {} on this rank, got shape {}", layer,
         weight.shape()[1], x.shape());
  if (replicas.size() < ranks.size() && (is_recorded(x) || is_recorded(weight))) {
    fail(
        "{}: each rank would get only a part of the other layers' gradients; call replicate() on "
        "the model first",
        layer);
  }
}

/// `x`, as an input that all the layer's ranks share. A global tensor may stay split over others.
Tensor shared_input(const Operand& x, const dist::Group& layer) {
  const std::shared_ptr<dist::GroupImpl>& ranks = dist::GroupImpl::of(layer);
  if (!ranks) return x;
  const bool overlaps = is_global(x) && layout_of(x).group->common_ranks(*ranks) > 1;
  return on_part(overlaps ? Operand(gathered(x), x.where()) : split_by_rows(x),
                 [&](const Operand& own) {
                   const SharedScope scope(ranks);
                   Tensor marked = reshape(own, own.shape());
                   if (!checks_at(x.where())) return marked;
                   return with_invariant(
                       marked, {.what = "the input of the ColumnLinear at " + to_string(x.where()),
                                .remedy = "the ranks of its group must take the same rows",
                                .key = key_of("ColumnLinear", to_string(x.where())),
                                .value = Checksum(array_of(own)),
                                .group = ranks.get()});
                 });
}

}  // namespace

ColumnLinear::ColumnLinear(std::int64_t inputs, std::int64_t outputs, dist::Group group,
                           LinearOptions options)
    : outputs_(outputs), ranks_(std::move(group)) {
  const Linear whole(inputs, outputs, options);
  weight = dist::partition(whole.weight, 0, ranks_);
  if (options.bias) bias = dist::partition(whole.bias, 0, ranks_);
}

Tensor ColumnLinear::forward(const Tensor& x) {
  check_call("ColumnLinear", x, weight, ranks_, group());
  return linear({shared_input({x, caller()}, ranks_), caller()}, weight, bias);
}

ColumnLinear ColumnLinear::blank() const {
  return {weight.shape()[1], outputs_, ranks_, {.bias = bias.defined()}};
}

void ColumnLinear::declare(Members& members) {
  members.parameter("weight", weight);
  members.parameter("bias", bias);
}

RowLinear::RowLinear(std::int64_t inputs, std::int64_t outputs, dist::Group group,
                     LinearOptions options)
    : inputs_(inputs), ranks_(std::move(group)) {
  const Linear whole(inputs, outputs, options);
  weight = dist::partition(whole.weight, 1, ranks_);
  bias = whole.bias;
}

Tensor RowLinear::forward(const Tensor& x) {
  check_call("RowLinear", x, weight, ranks_, group());
  const auto summed = [&](const Operand& term) { return dist::all_reduce(term, ranks_); };
  const Operand y(on_part({linear({x, caller()}, weight), caller()}, summed), caller());
  return bias.defined() ? y + bias : Tensor(y);
}

RowLinear RowLinear::blank() const {
  return {inputs_, weight.shape()[0], ranks_, {.bias = bias.defined()}};
}

void RowLinear::declare(Members& members) {
  members.parameter("weight", weight);
  members.parameter("bias", bias);
}

}  // namespace weft::nn
