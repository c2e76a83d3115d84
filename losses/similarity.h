// Losses on the directions of embeddings [batch, features].
#pragma once

#include <weft/dist/group.h>

namespace weft::losses {

/// Each vector along the last dimension divided by its norm, or by `eps` if that is larger.
WEFT_API Tensor unit_rows(const Operand& x, double eps = 1e-12);

/// Minus the mean cosine of the rows' angles, as in BYOL and SimSiam. Detach the target yourself.
WEFT_API Tensor negative_cosine(const Operand& a, const Tensor& b, const dist::Group& group);

struct KoleoOptions {
  double eps = 1e-8;
};

/// KoLeo (Sablayrolles et al., 2019): minus the mean logarithm of each unit row's distance to its
/// nearest neighbour in the global batch.
WEFT_API Tensor koleo(const Operand& x, const dist::Group& group, KoleoOptions options = {});

}  // namespace weft::losses
