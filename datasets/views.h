// Augmentation with the `epoch` as an i64 scalar on the device or the CPU, so the host never waits.
#pragma once

#include <weft/datasets/augmentation.h>

#include "tensor/kernels/image_view.h"

namespace weft::datasets {

/// Throws, naming `op`, unless the images are u8 or f32 [n, channels, height, width].
void check_images(const char* op, const Tensor& images);

/// Throws unless the ranges are valid.
formulas::ViewRecipe view_recipe(const Augmentation& augmentation);

/// `augment`. In f64, a view is the same on any device to 13 digits. With `is_cropped`, there is an
/// image for each row of the result, already cropped by `draw_crop`.
WEFT_API Tensor views_of(const Tensor& images, const Tensor& samples,
                         const Augmentation& augmentation, const Tensor& epoch, DType dtype,
                         ViewOptions options, bool is_cropped = false);

/// `shuffled_patches`.
Tensor patches_of(const Tensor& samples, std::int64_t patches, const Tensor& epoch,
                  ViewOptions options);

}  // namespace weft::datasets
