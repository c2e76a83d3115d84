#pragma once

#include <weft/autograd/tensor.h>

#include <string>

namespace weft::datasets {

/// The training or the test images of a `Dataset`.
struct Split {
  Tensor images;  ///< u8 [n, channels, height, width]
  Tensor labels;  ///< i64 [n]
};

/// A labelled data set that is all in memory. For other layouts than IDX, see `discover`.
struct Dataset {
  Split train;
  Split test;
};

/// For `load`.
struct LoadOptions {
  /// Reads only the training images, and leaves the other three tensors undefined.
  bool images_only = false;
};

/// "fashion-mnist", from Debian's package `dataset-fashion-mnist`; or the path of a folder with
/// MNIST's four IDX files, each plain or gzipped. What cannot be used is an `InputError`.
WEFT_API Dataset load(const std::string& name_or_path, LoadOptions options = {});

/// The order of `count` samples in an epoch, as i64 indices. It depends on nothing but its
/// arguments, so every rank can work it out for itself.
WEFT_API Tensor shuffled(std::int64_t count, std::uint64_t seed, std::int64_t epoch);

}  // namespace weft::datasets
