// What `check_split` shares with the trainer and its proof: making a split, and measuring a gap.
#pragma once

#include <weft/dist/group.h>

namespace weft::nn {

/// This rank's rows, where rank r takes `shares[r]` of them. Throws an `InputError` that names
/// `op`, unless there is a share for each rank and they add up to `batch`.
dist::Share rows_by_shares(const char* op, const std::vector<std::int64_t>& shares,
                           std::int64_t batch, const dist::Group& group);

/// 0 for no elements, and infinite if any is NaN, so that a maximum keeps it.
double largest_magnitude(const Tensor& x);

}  // namespace weft::nn
