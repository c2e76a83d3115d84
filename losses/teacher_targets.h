#pragma once

#include <weft/losses/clustering.h>

namespace weft::losses {

/// DINO's targets, off the tape: a distribution for each row of a teacher's `scores`.
Tensor teacher_targets(const char* op, const Operand& scores, const Tensor& centre,
                       const dist::Group& group, DinoOptions options);

}  // namespace weft::losses
