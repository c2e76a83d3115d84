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

/// Where labels and splits come from. The names are flags of `weft train`.
struct LabelOptions {
  /// `--labels`: a label file for a folder. Its images without a row are trained on unlabelled.
  std::string file = {};
  /// Names in the label file's header.
  std::string label_column = {};
  std::string split_column = {};
  /// "test" or "val". By default "test", unless only "val" has labels.
  std::string test_split = {};

  friend bool operator==(const LabelOptions&, const LabelOptions&) = default;
};

/// What `--data` reads: "fashion-mnist", a folder of JPEG and PNG files, a CSV file that lists
/// some, IDX or CIFAR files, or a .npy array. Files come in the order of their paths' bytes.
/// Images that do not fit in 8 bits get the training images' `range`. What cannot be used is an
/// `InputError`.
WEFT_API Collection discover(const std::string& name_or_path, Wanted wanted = Wanted::labelled,
                             const LabelOptions& labels = {});

}  // namespace weft::datasets
