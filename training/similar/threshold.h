#pragma once

#include <weft/datasets/images.h>
#include <weft/dist/group.h>
#include <weft/training/pretrained.h>

namespace weft::training {

/// A collective, to which each rank passes its share of the images' embeddings. Returns the cosine
/// similarity from which two images count as near-duplicates. No one number suits all encoders, so
/// it is set to admit a cropped copy, and raised where that would admit many other images.
double duplicate_threshold(Pretrained& model, const datasets::Images& images,
                           const Tensor& embeddings, const dist::Group& group);

}  // namespace weft::training
