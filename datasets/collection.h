// A user's images and labels, however they are laid out. docs/data.md lists the layouts.
#pragma once

#include <weft/datasets/images.h>

namespace weft::datasets {

/// The training or the test images of a `Collection`.
struct Part {
  Images images;
  /// i64 [n], with -1 for an image that has none. Undefined if none has one.
  Tensor labels = {};
};

/// A data set as `discover` finds it.
struct Collection {
  Part train;
  /// It may have no images.
  Part test = {};
  /// Each label's name.
  std::vector<std::string> classes = {};
  /// Sentences on what was left out, or taken for granted.
  std::vector<std::string> notes = {};
};

/// How much of a data set `discover` is to read.
enum class Wanted {
  /// Images and labels, for training and for tests.
  labelled,
  /// Only the training images.
  training_images,
  /// Those of every split together, in `train`.
  all_images,
};

/// What `--data` reads: "fashion-mnist", a folder of JPEG and PNG files, a CSV file that lists
/// some, IDX or CIFAR files, or a .npy array. Files come in the order of their paths' bytes, and
/// none is decoded yet. What cannot be used is an `InputError`.
Collection discover(const std::string& name_or_path, Wanted wanted = Wanted::labelled);

}  // namespace weft::datasets
