// The norms of built-in models.
#pragma once

#include <weft/nn/batch_norm.h>
#include <weft/nn/layers.h>
#include <weft/nn/norms.h>
#include <weft/nn/sequential.h>

#include <numeric>

namespace weft::nn {

inline GroupNorm usual_group_norm(std::int64_t channels) {
  return {std::gcd(channels, 8), channels};
}

inline std::unique_ptr<Module> make_norm(Norm norm, std::int64_t channels) {
  if (norm == Norm::group) return std::make_unique<GroupNorm>(usual_group_norm(channels));
  return std::make_unique<BatchNorm>(channels);
}

inline void add_norm(Sequential& layers, Norm norm, std::int64_t channels) {
  if (norm == Norm::group) layers.add(usual_group_norm(channels));
  if (norm == Norm::batch) layers.add(BatchNorm(channels));
}

/// relu(norm(x)), which for a batch norm is one op.
inline Tensor with_relu(Module& norm, const Operand& x) {
  auto* batch_norm = dynamic_cast<BatchNorm*>(&norm);
  return batch_norm != nullptr ? batch_norm->with_relu(x) : relu({norm(x), x.where()});
}

}  // namespace weft::nn
