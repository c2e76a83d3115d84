// Running sums and sorting.
#include "autograd/ops/rules.h"

namespace weft {
namespace {

// Rule of cumsum: dx = the running sum of g, from the other end
Tensor running(const Operand& x, int dim, bool backwards) {
  const Array wide = array_of(x).to(is_floating(x.dtype()) ? x.dtype() : DType::i64);
  return record(
      "cumsum", x.where(), running_sum(wide, dim, backwards), {x}, Save::nothing,
      [=](const Pullback& p) { return Contributions{running(p.gradient(), dim, !backwards)}; });
}

Tensor places_in_order(const char* op, const Tensor& x, std::int64_t dim, bool descending) {
  return constant(argsort(as_numbers(x), checked_dim(op, dim, x.shape()), {descending}));
}

}  // namespace

Tensor cumsum(const Operand& x, std::int64_t dim) {
  return running(autocast_f32(x), checked_dim("cumsum", dim, x.shape()), /*backwards=*/false);
}

Tensor argsort(const Operand& x, std::int64_t dim, SortOptions options) {
  return places_in_order("argsort", x, dim, options.descending);
}

Sorted sort(const Operand& x, std::int64_t dim, SortOptions options) {
  const Tensor indices = places_in_order("sort", x, dim, options.descending);
  return {gather_as("sort", x, dim, indices), indices};
}

Sorted topk(const Operand& x, std::int64_t k, std::int64_t dim, TopkOptions options) {
  if (const std::int64_t size = x.shape()[checked_dim("topk", dim, x.shape())]; k < 0 || k > size) {
    fail("topk: k must be from 0 to {}, got {}", size, k);
  }
  // A copy, so that the places of all the others can be freed.
  const Tensor indices = constant(
      array_of(slice(places_in_order("topk", x, dim, options.largest), dim, 0, k)).clone());
  return {gather_as("topk", x, dim, indices), indices};
}

}  // namespace weft
