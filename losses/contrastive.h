// Losses that tell each sample's other view from the rest of the global batch, by the cosines of
// embeddings [batch, features]. A rank computes only its own rows, a tile at a time, so memory is
// linear in the batch. The defaults are lightly's.
#pragma once

#include <weft/dist/group.h>

namespace weft::losses {

struct NtXentOptions {
  double temperature = 0.5;
};

/// SimCLR's loss (Chen et al., 2020): the cross-entropy of finding a row's other view among all the
/// other rows of both views.
WEFT_API Tensor nt_xent(const Operand& a, const Tensor& b, const dist::Group& group,
                        NtXentOptions options = {});

/// MoCo's loss (He et al., 2020): that of finding a query's key among it and the `negatives`
/// [any, features], which are taken as they are and should be unit rows.
WEFT_API Tensor info_nce(const Operand& queries, const Tensor& keys, const Tensor& negatives,
                         const dist::Group& group, NtXentOptions options = {});

/// The queue after the rows of the global batch have come in at its end, and as many have left at
/// its front. It is off the tape, and the same on every rank.
WEFT_API Tensor enqueued(const Tensor& queue, const Operand& rows, const dist::Group& group);

struct DclOptions {
  double temperature = 0.1;
};

/// Decoupled contrastive learning (Yeh et al., 2022): NT-Xent without the positive in its
/// denominator.
WEFT_API Tensor dcl(const Operand& a, const Tensor& b, const dist::Group& group,
                    DclOptions options = {});

struct WeightedDclOptions {
  double temperature = 0.1;
  double sigma = 0.5;
};

/// `dcl`, with each positive weighted by 2 - exp(cosine / σ) over the global mean of that. No
/// gradient flows through the weights.
WEFT_API Tensor weighted_dcl(const Operand& a, const Tensor& b, const dist::Group& group,
                             WeightedDclOptions options = {});

}  // namespace weft::losses
