// Classifiers from a pretrained encoder and a few labels: `weft fit`, `weft predict`, and their
// parts. With a group, each function is a collective, and gives the result of one process.
#pragma once

#include <weft/datasets/collection.h>
#include <weft/training/confusion.h>
#include <weft/training/evaluation.h>
#include <weft/training/pretrained.h>

namespace weft::training {

/// For `logistic_regression`.
struct LogisticOptions {
  /// The strength of the L2 penalty, for features that are scaled to a total variance of 1. By
  /// default it is cross-validated, or 0.01 if no class has two rows.
  std::optional<double> penalty = {};
  /// Called at each pass over the rows, with the penalty that is being tried.
  std::function<void(double)> progress = {};
};

/// What `logistic_regression` finds.
struct LinearClassifier {
  /// In f32, on the features' device. It takes the features as they were given.
  nn::Linear layer;
  double penalty;
  /// False if the solver stopped at its limit of iterations, as a tiny penalty may make it.
  bool has_converged;
};

/// Multinomial logistic regression with balanced class weights, solved by L-BFGS. Each rank passes
/// rows of its own, or none. Each class from 0 to the largest label needs a row on some rank.
WEFT_API LinearClassifier logistic_regression(const Labelled& train,
                                              const LogisticOptions& options = {},
                                              const dist::Group& group = {});

/// For `fine_tune`. The names are flags of `weft fit`.
struct FineTuneOptions {
  std::int64_t epochs = 10;
  /// The global batch size. It is lowered to the number of images, if there are fewer.
  std::int64_t batch = 32;
  /// AdamW's peak learning rate, which the head gets. By default 1e-4 for a ViT, and else 5e-4.
  std::optional<double> lr = {};
  /// Layer-wise learning rate decay: each block has this fraction of the next one's learning rate.
  double layer_decay = 0.8;
  double weight_decay = 0.05;
  /// Whether images are mirrored at random, which suits classes that a mirror does not change.
  bool flip = false;
  std::uint64_t seed = 0;
};

/// Trains the model's encoder and head on random crops of the labelled images, with balanced class
/// weights and frozen batch norm statistics. Every rank passes the same model and all the images,
/// and rank 0 prints the progress. If it throws, as with `Diverged`, the model is unchanged.
WEFT_API void fine_tune(Pretrained& model, const datasets::Part& data,
                        const FineTuneOptions& options = {}, const dist::Group& group = {});

/// The names are the flags of `weft fit`.
struct FitOptions {
  /// As `load_pretrained` takes them.
  std::filesystem::path weights;
  std::string data;
  std::filesystem::path out;
  PretrainedOptions pretrained = {};
  datasets::LabelOptions labels = {};
  /// As in `LogisticOptions`.
  std::optional<double> penalty = {};
  bool fine_tune = false;
  FineTuneOptions tuning = {};
  /// Allows replacing a fine-tuned model in `out`. A linear classifier there is replaced anyway.
  bool overwrite = false;
  /// By default, the group's.
  std::optional<Device> device = {};
};

/// A classifier's scores on images that it was not trained on.
struct FitScores {
  /// "test", "cross-validation" or "held-out"; or empty if there are too few labels for a score.
  std::string scored_on = {};
  std::optional<Confusion> linear = {};
  std::optional<Confusion> fine_tuned = {};
};

/// Fits a classifier to all the labelled training images. Rank 0 prints its scores, and writes
/// model.safetensors and scores.json in `out`, from which `load_pretrained` restores it.
WEFT_API FitScores fit_classifier(const FitOptions& options, const dist::Group& group = {});

/// The names are the flags of `weft predict`.
struct PredictOptions {
  /// A folder that `fit_classifier` wrote, or any other weights that have a head.
  std::filesystem::path weights;
  std::string data;
  std::filesystem::path out;
  PretrainedOptions pretrained = {};
  /// By default, the group's.
  std::optional<Device> device = {};
};

/// Rank 0 writes a CSV file with the path, label and confidence of each image that can be read.
WEFT_API void write_predictions(const PredictOptions& options, const dist::Group& group = {});

}  // namespace weft::training
