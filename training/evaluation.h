// Evaluating an encoder's frozen features with simple classifiers: kNN and linear probes.
//
// With a group, a score is a collective: each rank passes rows of its own, or none, and every rank
// gets the score of all rows together. During a score, the group's timeout is one day.
#pragma once

#include <weft/datasets/augmentation.h>
#include <weft/nn/module.h>

namespace weft::training {

/// The encoder's outputs for u8 or f32 `images`, as f32 [n, features]. It runs in evaluation mode,
/// without gradients, a batch at a time.
WEFT_API Tensor embed(nn::Module& encoder, const Tensor& images,
                      const datasets::PixelStatistics& statistics);

/// Rows of features, and each one's class.
struct Labelled {
  Tensor features;  ///< floating-point [n, features]
  Tensor labels;    ///< i64 [n], from 0 up
};

/// For `knn_accuracy`.
struct KnnOptions {
  /// Lowered to the number of training rows, if there are fewer.
  std::int64_t k = 20;
  double temperature = 0.07;
};

/// The accuracy on `test` of a weighted vote among the k nearest rows of `train`. The metric is
/// cosine similarity, and a vote's weight is exp(similarity / temperature).
WEFT_API double knn_accuracy(const Labelled& train, const Labelled& test, KnnOptions options = {},
                             const dist::Group& group = {});

/// For `linear_probe_accuracy`.
struct LinearProbeOptions {
  /// Raised on small data, to give at least 500 steps.
  std::int64_t epochs = 20;
  std::int64_t batch = 256;
  double lr = 3e-3;
  double weight_decay = 0.05;
  std::uint64_t seed = 0;
};

/// The accuracy on `test` of a linear classifier that is trained with AdamW on the
/// standardised features of `train`.
WEFT_API double linear_probe_accuracy(const Labelled& train, const Labelled& test,
                                      LinearProbeOptions options = {},
                                      const dist::Group& group = {});

/// The classes that the same probe gives this rank's test rows, as i64 [n], for `confusion_of`.
WEFT_API Tensor linear_probe_predictions(const Labelled& train, const Labelled& test,
                                         LinearProbeOptions options = {},
                                         const dist::Group& group = {});

/// For `few_label_accuracy`.
struct FewLabelOptions {
  std::int64_t per_class = 60;
  /// Its seed also chooses the rows.
  LinearProbeOptions probe = {};
};

/// Few-shot accuracy: `linear_probe_accuracy`, trained on only a few random rows of each class.
WEFT_API double few_label_accuracy(const Labelled& train, const Labelled& test,
                                   FewLabelOptions options = {}, const dist::Group& group = {});

}  // namespace weft::training
