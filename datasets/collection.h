// Finding a data set's images and labels on disk. docs/data.md lists the supported layouts.
#pragma once

#include <weft/datasets/images.h>

namespace weft::datasets {

/// One split of a `Collection`: its training or its test images.
struct Part {
  Images images;
  /// i64 [n], with -1 for an unlabelled image. It is undefined if no image has a label.
  Tensor labels = {};
};

/// A data set as `discover` finds it.
struct Collection {
  Part train;
  /// It may have no images.
  Part test = {};
  /// The class names, indexed by label.
  std::vector<std::string> classes = {};
  /// Sentences for the user on what was left out or assumed.
  std::vector<std::string> notes = {};
};

/// How much of a data set `discover` reads.
enum class Wanted {
  /// The images and labels of the training and test splits.
  labelled,
  /// Only the training images.
  training_images,
  /// The images of all splits together, in `train`.
  all_images,
};

/// Where labels and splits come from. Each field is a flag of `weft train`.
struct LabelOptions {
  /// `--labels`: a label file for a folder. Its images without a row are trained on unlabelled.
  std::string file = {};
  /// Column names in the label file's header.
  std::string label_column = {};
  std::string split_column = {};
  /// "test" or "val". By default "test", unless only "val" has labels.
  std::string test_split = {};

  friend bool operator==(const LabelOptions&, const LabelOptions&) = default;
};

/// Opens a data set as `--data` does: "fashion-mnist", a folder of image files (an
/// ImageFolder), a CSV file that lists such files, IDX or CIFAR files, or a .npy array. Files are
/// sorted by the bytes of their paths. Images that do not fit in 8 bits get the training images'
/// `range`. Throws an `InputError` if the data cannot be used.
WEFT_API Collection discover(const std::string& name_or_path, Wanted wanted = Wanted::labelled,
                             const LabelOptions& labels = {});

}  // namespace weft::datasets
