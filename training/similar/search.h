#pragma once

#include <weft/training/similar.h>

#include <functional>

namespace weft::training {

/// Thresholds are lowered by this, since in f32 a row's similarity to itself may fall short of 1.
constexpr double cosine_rounding = 3e-6;

/// Now and then, `progress` gets the fraction of the comparisons that is done.
std::vector<std::vector<Match>> duplicate_groups(const Tensor& embeddings, double threshold,
                                                 const dist::Group& group,
                                                 const std::function<void(double)>& progress);

}  // namespace weft::training
