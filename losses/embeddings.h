// What the losses on embeddings share.
#pragma once

#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>

#include "autograd/engine/autocast.h"
#include "dist/collectives/counted.h"
#include "tensor/fail.h"

namespace weft::losses {

/// Checks for floating-point views [batch, features] of one shape, and returns them with bf16 as
/// f32. A loss then turns `MixedPrecision` off, so that its matmuls keep that precision.
std::vector<Operand> checked_views(const char* op, const std::vector<Tensor>& views, Source where);
std::pair<Operand, Operand> checked_pair(const char* op, const Operand& a, const Tensor& b);

void check_positive(const char* op, const char* name, double value);

/// Σᵢⱼ (aᵀb)ᵢⱼ² over the `batch` rows of all ranks.
Tensor squared_products(const Operand& a, const Operand& b, std::int64_t batch,
                        const dist::Group& group);

}  // namespace weft::losses
