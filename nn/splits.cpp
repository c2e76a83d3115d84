#include "nn/splits.h"

#include <weft/autograd/ops.h>

#include <cmath>
#include <numeric>

#include "tensor/fail.h"

namespace weft::nn {

dist::Share rows_by_shares(const char* op, const std::vector<std::int64_t>& shares,
                           std::int64_t batch, const dist::Group& group) {
  const auto is_possible = [&](std::int64_t share) { return share >= 0 && share <= batch; };
  if (std::ssize(shares) != group.size() || !std::ranges::all_of(shares, is_possible) ||
      std::reduce(shares.begin(), shares.end()) != batch) {
    fail<InputError>(
        "{}: needs a share for each of {} ranks, which add up to the batch of {}, got [{}]", op,
        group.size(), batch, fmt::join(shares, ", "));
  }
  const std::int64_t begin = std::reduce(shares.begin(), shares.begin() + group.rank());
  return {begin, begin + shares[group.rank()]};
}

double largest_magnitude(const Tensor& x) {
  const double found = x.size() == 0 ? 0 : max(abs(x)).item<double>();
  return std::isnan(found) ? INFINITY : found;
}

}  // namespace weft::nn
