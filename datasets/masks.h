// Random masks over a grid of patches, for masked image modelling. They are made on the CPU for the
// whole batch, from the seed and the step alone, so every rank gets the same.
#pragma once

#include <weft/datasets/augmentation.h>

namespace weft::datasets {

struct BlockMaskOptions {
  std::uint64_t seed = 0;
  std::int64_t step = 0;
  /// The fraction of the images that have a mask. At least one has.
  double images = 0.5;
  /// The fraction of the patches that a mask aims at. The masks cover this range evenly.
  Range ratio = {0.1, 0.5};
  /// The fewest patches that a block aims at.
  std::int64_t smallest_block = 4;
};
/// The masks of iBOT and DINOv2, as bool [images, patches]: random rectangles are added until none
/// fits in what is left of the ratio. A mask has at least one patch.
WEFT_API Tensor block_masks(std::int64_t images, Size2d grid, BlockMaskOptions options = {});

struct MultiBlockOptions {
  std::uint64_t seed = 0;
  std::int64_t step = 0;
  std::int64_t targets = 4;
  /// Areas are fractions of the grid, and aspects are height over width.
  Range target_area = {0.15, 0.2};
  Range target_aspect = {0.75, 1.5};
  Range context_area = {0.85, 1};
  /// The fewest patches in a context.
  std::int64_t smallest_context = 1;
};
/// Patches' indices, as i64.
struct MultiBlockMasks {
  Tensor context;  ///< [images, any]
  Tensor targets;  ///< [images, targets, any]
};
/// The masks of I-JEPA: rectangles to predict, and as the context a large square without them. The
/// rectangles of a step have one size. Contexts are cut to the shortest among the first 128, which
/// is a GPU's batch in the authors' code. As there, no block reaches the last row or column.
WEFT_API MultiBlockMasks multi_block_masks(std::int64_t images, Size2d grid,
                                           MultiBlockOptions options = {});

/// The `tokens` [images, patches, width] that the bool `mask` [images, patches] marks, in order, as
/// [masked, width]. The host reads the mask. Of a global tensor the result is global, and nothing
/// is sent.
WEFT_API Tensor select_masked(const Operand& tokens, const Tensor& mask);

}  // namespace weft::datasets
