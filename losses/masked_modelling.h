// Losses in which a student predicts what a teacher sees in the patches that are masked from it.
// The defaults are lightly's.
#pragma once

#include <weft/losses/clustering.h>

namespace weft::losses {

/// iBOT's loss on patches (Zhou et al., 2022): `dino`'s cross-entropy, as the mean over an image's
/// masked patches, and then over the images. The bool `mask` is [images, patches], and the scores
/// have a row for each patch that it marks, as `datasets::select_masked` gives them. The host reads
/// the mask, so keep it on the CPU.
WEFT_API Tensor ibot_patches(const Operand& teacher, const Tensor& student, const Tensor& mask,
                             const Tensor& centre, const dist::Group& group = {},
                             DinoOptions options = {});

/// A ViT's scores over prototypes.
struct TokenScores {
  std::vector<Tensor> views;  ///< of each view's class token, as for `dino`
  Tensor patches;             ///< of the masked patches, as for `ibot_patches`
};

/// What the teacher's scores are centred with; see `moved_centre`.
struct Centres {
  Tensor views;
  Tensor patches;
};

struct IbotOptions {
  DinoOptions views = {};
  DinoOptions patches = {};
};
/// iBOT: `dino` on the class tokens, plus `ibot_patches`.
WEFT_API Tensor ibot(const TokenScores& teacher, const TokenScores& student, const Tensor& mask,
                     const Centres& centres, const dist::Group& group = {},
                     IbotOptions options = {}, Source where = Source::current());

struct DinoV2Options {
  DinoOptions scores = {};
  /// The weight of each view's `koleo`.
  double koleo = 0.1;
};
/// DINOv2 (Oquab et al., 2024): `ibot`, plus `koleo` of the student's `features`, which are the
/// class tokens of each global view.
WEFT_API Tensor dinov2(const TokenScores& teacher, const TokenScores& student,
                       const std::vector<Tensor>& features, const Tensor& mask,
                       const Centres& centres, const dist::Group& group = {},
                       DinoV2Options options = {}, Source where = Source::current());

/// I-JEPA (Assran et al., 2023): the smooth L1 loss between the predictions and the teacher's
/// tokens [batch, ..., features], which are layer-normalised and off the tape.
WEFT_API Tensor ijepa(const Operand& predictions, const Tensor& teacher,
                      const dist::Group& group = {});

}  // namespace weft::losses
