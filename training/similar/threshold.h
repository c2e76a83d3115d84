#pragma once

#include <weft/dist/group.h>
#include <weft/training/pretrained.h>

#include <weft/datasets/images.h>

namespace weft::training {

/// A collective. The cosine similarity from which two of these images count as near-duplicates. No
/// one number suits all encoders, so it is measured on altered copies of a sample of the images.
double duplicate_threshold(Pretrained& model, const datasets::Images& images,
                           const dist::Group& group);

}  // namespace weft::training
