// Losses in which each view predicts another's soft assignment to prototypes. A view is its scores
// [batch, prototypes], and the defaults are lightly's.
#pragma once

#include <weft/dist/group.h>

namespace weft::losses {

struct SinkhornOptions {
  std::int64_t iterations = 3;
  double epsilon = 0.05;
};

/// Assignments, off the tape, whose rows add up to 1 and which use the prototypes about equally
/// over the global batch. It works on logarithms, so no score overflows.
WEFT_API Tensor sinkhorn(const Operand& scores, const dist::Group& group,
                         SinkhornOptions options = {});

struct SwavOptions {
  double temperature = 0.1;
  SinkhornOptions sinkhorn = {};
  /// How many of the views, from the first on, get assignments.
  std::int64_t global_views = 2;
  /// For each of those, or for none: the scores of earlier samples, which join the batch in
  /// Sinkhorn's iterations. Every rank passes the same, whole.
  std::vector<Tensor> queues = {};
};

/// SwAV (Caron et al., 2020): the mean cross-entropy of a global view's assignments and each other
/// view's scores.
WEFT_API Tensor swav(const std::vector<Tensor>& views, const dist::Group& group,
                     const SwavOptions& options = {}, Source where = Source::current());

struct DinoOptions {
  double teacher_temperature = 0.04;
  double student_temperature = 0.1;
  /// Unless 0, that many iterations of `sinkhorn` take the place of the centre, as in DINOv2.
  std::int64_t sinkhorn_iterations = 0;
};

/// DINO (Caron et al., 2021): the mean cross-entropy of a teacher's view, minus the `centre`
/// [prototypes] and off the tape, and each other view of the student's. The student's views start
/// with the teacher's. It changes no state; see `moved_centre`.
WEFT_API Tensor dino(const std::vector<Tensor>& teacher, const std::vector<Tensor>& student,
                     const Tensor& centre, const dist::Group& group, DinoOptions options = {},
                     Source where = Source::current());

/// momentum · centre + (1 - momentum) · the mean of the teacher's views over the global batch.
WEFT_API Tensor moved_centre(const Tensor& centre, const std::vector<Tensor>& teacher,
                             const dist::Group& group, double momentum = 0.9,
                             Source where = Source::current());

struct MsnOptions {
  double temperature = 0.1;
  /// A factor on the temperature of the targets.
  double sharpening = 0.25;
  /// The iterations of `sinkhorn` on the targets, or 0 for none.
  std::int64_t sinkhorn_iterations = 3;
  /// The weight of ME-MAX, which rewards the entropy of the anchors' mean distribution.
  double me_max = 1;
};
/// MSN (Assran et al., 2022), of embeddings [batch, features]: the mean cross-entropy of the
/// target's distribution over the `prototypes` [any, features], off the tape, and each anchor's.
WEFT_API Tensor msn(const std::vector<Tensor>& anchors, const Tensor& target,
                    const Tensor& prototypes, const dist::Group& group = {},
                    MsnOptions options = {}, Source where = Source::current());

}  // namespace weft::losses
