// What the tape does under `AnomalyCheck`.
#pragma once

#include "autograd/engine/tape.h"

namespace weft {

/// `where`, or for an op inside one of weft's own functions, the program's last line before it.
Source line_in_program(Source where);

/// These throw if they find a NaN.
void check_result(const char* op, Source where, const Array& value, std::span<const Tensor> inputs);
void check_contribution(const Record& from, const Tensor& gradient);

}  // namespace weft
