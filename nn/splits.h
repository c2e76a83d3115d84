// Splitting a batch, and comparing a split run with a whole one. `check_split` and
// `training::prove` both use this.
#pragma once

#include <weft/nn/check_split.h>

namespace weft::nn {

/// This rank's rows, where rank r takes `shares[r]` of them. Throws an `InputError` that names
/// `op`, unless there is a share for each rank and they add up to `batch`.
dist::Share rows_by_shares(const char* op, const std::vector<std::int64_t>& shares,
                           std::int64_t batch, const dist::Group& group);

/// What a run computed, in f64 on the CPU. Each quantity's tensors are compared on one scale.
using RunResults = std::map<std::string, NamedTensors>;
/// The quantity that every run has. It must be finite and not zero, or a check could not fail.
constexpr const char* gradient_quantity = "the gradient";

/// Each quantity's relative error, the same on every rank. It is a collective.
std::map<std::string, SplitCheck> compare_runs(const char* op, const RunResults& whole,
                                               const RunResults& split, const dist::Group& group,
                                               double tolerance);

}  // namespace weft::nn
