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

struct MocoV3Options {
  double temperature = 0.2;
};
/// MoCo v3's loss (Chen, Xie and He, 2021): 2 · temperature times the cross-entropy of finding a
/// query's key among those of the global batch. No gradient flows to the keys.
WEFT_API Tensor mocov3(const Operand& queries, const Tensor& keys, const dist::Group& group = {},
                       MocoV3Options options = {});

struct NnclrOptions {
  double temperature = 0.1;
  /// Whether the neighbours and the predictions are the two views of `nt_xent`, as in lightly. If
  /// not, a neighbour looks for its prediction among the predictions, as in the paper's equation.
  bool symmetric = true;
};
/// NNCLR's loss (Dwibedi et al., 2021): each of the `embeddings` is replaced by its nearest
/// neighbour among the unit rows of the `queue`, which is contrasted with the other view's
/// `predictions`. Only those get a gradient.
WEFT_API Tensor nnclr(const Operand& embeddings, const Tensor& predictions, const Tensor& queue,
                      const dist::Group& group = {}, NnclrOptions options = {});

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
