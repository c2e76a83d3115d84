// Running an encoder over the centre crops of images, at the size of `shape`. No function here is a
// collective, unless the encoder is sharded.
#pragma once

#include <weft/datasets/loader.h>
#include <weft/nn/sequential.h>

namespace weft::training {

struct Embedded {
  Tensor features;  ///< f32, on the encoder's device
  Tensor samples;   ///< the index of each row's image
  std::vector<datasets::Unreadable> unreadable;
};

/// After each batch, `progress` gets the number of images so far.
Embedded embed_images(nn::Module& encoder, const datasets::Images& images, const Shape& shape,
                      const datasets::PixelStatistics& statistics, Device device,
                      const std::function<void(std::int64_t)>& progress = {},
                      const datasets::Resizing& resizing = {});

/// A copy for evaluation, whose batch norms have the images' statistics; see `Trainer::encoder`.
nn::Sequential with_recomputed_statistics(const nn::Sequential& trained,
                                          const datasets::Images& images, const Shape& shape,
                                          const datasets::PixelStatistics& statistics);

}  // namespace weft::training
