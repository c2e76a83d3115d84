#pragma once

#include <weft/autograd/tensor.h>

#include <string>

namespace weft::datasets {

/// One split of a `Dataset`: its training or its test images.
struct Split {
  Tensor images;  ///< u8 [n, channels, height, width]
  Tensor labels;  ///< i64 [n]
};

/// A labelled data set that is held in memory. For formats other than IDX, see `discover`.
struct Dataset {
  Split train;
  Split test;
};

/// The options of `load`.
struct LoadOptions {
  /// Reads only the training images, and leaves the other three tensors undefined.
  bool images_only = false;
};

/// Loads "fashion-mnist", from Debian's package `dataset-fashion-mnist`, or a folder with MNIST's
/// four IDX files, each plain or gzipped. Throws an `InputError` if the data cannot be used.
WEFT_API Dataset load(const std::string& name_or_path, LoadOptions options = {});

/// A random permutation of `count` samples for an epoch, as i64 indices. It depends only on its
/// arguments, so every rank computes the same one.
WEFT_API Tensor shuffled(std::int64_t count, std::uint64_t seed, std::int64_t epoch);

}  // namespace weft::datasets
