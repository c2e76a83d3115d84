#pragma once

#include <weft/nn/norms.h>
#include <weft/nn/sequential.h>

namespace weft::nn {

/// The encoder `small`: three stride-2 convolutions of 32, 64 and 128 channels and a linear layer,
/// each with batch norm and ReLU, to 256 outputs. For images beyond 32 × 32 it pools to 4 × 4
/// before the linear layer.
WEFT_API Sequential small_encoder(std::int64_t channels, Size2d size);
/// The encoder `small`, with a choice of its norms.
WEFT_API Sequential small_encoder(std::int64_t channels, Size2d size, Norm norm);

}  // namespace weft::nn
