// The ops behind the contrastive losses, in tiles and plain.
#pragma once

#include <weft/autograd/tensor.h>

namespace weft::losses {

/// For each of the `queries` [n, features], log Σ exp(query · key) over the `keys` [m, features],
/// except those that its row of the i64 `left_out` [n, any] names.
WEFT_API Tensor log_partition(const Operand& queries, const Tensor& keys, const Tensor& left_out);

/// The same with z / temperature as the queries and z as the keys, each row leaving itself out. The
/// scores are then symmetric, which spares half of the work. The rows must be of unit length, and
/// the temperature no less than `least_mutual_temperature`.
WEFT_API Tensor mutual_log_partition(const Operand& z, double temperature);
/// Below it, exp(-2 / temperature) comes near the smallest f32.
constexpr double least_mutual_temperature = 0.04;

/// Their twin, which holds all n × m scores.
WEFT_API Tensor plain_log_partition(const Tensor& queries, const Tensor& keys,
                                    const Tensor& left_out);

}  // namespace weft::losses
