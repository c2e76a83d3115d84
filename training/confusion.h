// A confusion matrix, and the accuracies that follow from it.
#pragma once

#include <weft/autograd/tensor.h>
#include <weft/dist/group.h>

#include <map>

namespace weft::training {

/// The images of one class, and how they were classified.
struct ClassScore {
  std::string name;
  std::int64_t images = 0;
  std::int64_t correct = 0;
  /// How many of its images were taken for each other class, by that class's index. It has no
  /// zeros, so that thousands of classes take little memory.
  std::map<std::int64_t, std::int64_t> mistakes = {};

  /// The class's recall, from 0 to 1; NaN if it has no images.
  WEFT_API double accuracy() const;
};

/// A confusion matrix, with a row for each true class.
struct WEFT_API Confusion {
  std::vector<ClassScore> classes;

  std::int64_t images() const;
  /// The fraction of all images that were classified correctly.
  double accuracy() const;
  /// The mean accuracy of the classes that have images.
  double balanced_accuracy() const;
};

/// Counts i64 [n] true `labels` against `predicted` ones. Both index `names`; classes past its end
/// are named by their numbers. With a group it is a collective: each rank passes rows of its own,
/// or none, and gets the matrix of all rows.
WEFT_API Confusion confusion_of(const Tensor& labels, const Tensor& predicted,
                                const std::vector<std::string>& names = {},
                                const dist::Group& group = {});

}  // namespace weft::training
