// `weft fit`.
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/dist/collectives.h>

#include "dist/collectives/long_timeout.h"
#include "io/text.h"
#include "tensor/fail.h"
#include "training/classify/checks.h"
#include "training/classify/fine_tune.h"
#include "training/classify/fit_data.h"
#include "training/classify/fit_folder.h"
#include "training/classify/labels.h"
#include "training/eval/confusion.h"
#include "training/eval/pretrained_features.h"
#include "training/loop/stopwatch.h"
#include "training/run/progress.h"

namespace weft::training {
namespace {

/// Cross-validation stops once it has scored so many images.
constexpr std::int64_t enough_scored = 1000;

/// The predicted classes, as i64 on the CPU.
Tensor classify(nn::Linear& head, const Tensor& features) {
  const NoGrad no_grad;
  std::vector<Tensor> parts{arange(0)};
  constexpr std::int64_t block_rows = 4096;
  for (std::int64_t begin = 0, rows = features.shape()[0]; begin < rows; begin += block_rows) {
    const Tensor block = slice(features, 0, begin, std::min(begin + block_rows, rows));
    parts.push_back(argmax(head(block), 1).to(Device::cpu()));
  }
  return cat(parts);
}

/// One call of `fit_classifier`. Every rank lists all the images, and has its share's features.
class Fitting {
 public:
  Fitting(const FitOptions& options, const dist::Group& group)
      : options_(options),
        group_(group),
        model_(load_pretrained(options.weights, options.pretrained)),
        data_(labelled_images(options, model_)) {
    if (group.rank() == 0) check_fit_folder(options);
  }

  FitScores run() {
    embed_training_images();
    const bool has_test = data_.test.images.size() > 0;
    if (model_.head && !has_test)
      note(
          "The weights are a classifier. If it was fine-tuned on these images, the score is too "
          "high.");
    if (!has_test) score_on_training_images();
    fit_head(train_);
    if (has_test) summary_.scores = {"test", score_on(data_.test)};
    if (options_.fine_tune) {
      tune_on(data_.train);
      if (has_test) summary_.scores.fine_tuned = score_on(data_.test);
    }
    finish();
    return summary_.scores;
  }

 private:
  void print(const std::string& line) const {
    if (group_.rank() == 0) put(stdout, "{}\n", line);
  }

  void note(const std::string& sentence) {
    summary_.notes.push_back(sentence);
    print("Note: " + sentence);
  }

  Embedded embed(const datasets::Images& images) {
    Embedded found = embed_share(model_, images, group_, unreadable_);
    for (const std::string& warning : unreadable_.share(group_)) {
      if (group_.rank() == 0) put(stderr, "weft: {}\n", warning);
    }
    return found;
  }

  /// Afterwards `data_` has only the training images that can be read, and the model their classes.
  void embed_training_images() {
    const Device device = options_.device ? *options_.device : group_.device();
    Preprocessing& input = model_.preprocessing;
    print(fmt::format("Embedding {} with '{}' at {} × {}, on {}",
                      io::counted(data_.train.images.size(), "labelled image"), model_.model,
                      input.shape[3], input.shape[2], device));
    for (const std::string& sentence : data_.notes) note(sentence);
    if (const auto& range = data_.train.images.range())
      input.value_range = {range->low, range->high};
    model_.to(device);

    const Embedded found = embed(data_.train.images);
    const std::int64_t listed = std::ssize(class_counts(data_.train.labels));
    const Tensor readable = dist::all_gather(found.samples, group_);
    const std::int64_t first =
        found.samples.size() == 0 ? 0 : sum(readable < min(found.samples)).item<std::int64_t>();
    data_.train = subset(data_.train, readable);
    order_classes(data_);
    own_ = arange(found.samples.size()) + first;
    train_ = {found.features, index_select(data_.train.labels, 0, own_)};

    summary_.labels = class_counts(data_.train.labels);
    model_.classes.assign(data_.classes.begin(),
                          data_.classes.begin() + std::ssize(summary_.labels));
    if (const std::int64_t lost = listed - std::ssize(model_.classes); lost > 0)
      note(fmt::format("Left out {} with no training image that can be read.",
                       io::counted(lost, "class")));
  }

  void fit_head(const Labelled& rows) {
    const auto progress = [&](double penalty) {
      if (since_printed_.seconds() < 10) return;
      since_printed_.lap();
      print(fmt::format("Solving the logistic regression with a penalty of {}", penalty));
    };
    LinearClassifier found = logistic_regression(rows, {options_.penalty, progress}, group_);
    model_.head = std::move(found.layer);
    summary_.penalty = found.penalty;
    has_converged_ = found.has_converged;
  }

  void tune_on(const datasets::Part& part) {
    print(fmt::format("Fine-tuning on {} for {}", io::counted(part.images.size(), "image"),
                      io::counted(options_.tuning.epochs, "epoch")));
    fine_tune(model_, part, options_.tuning, group_);
  }

  Confusion score_on(const datasets::Part& part) {
    print(fmt::format("Scoring on {}", io::counted(part.images.size(), "image")));
    const Embedded found = embed(part.images);
    return confusion_of(index_select(part.labels, 0, found.samples),
                        classify(*model_.head, found.features), data_.classes, group_);
  }

  /// Each fold chooses its own penalty, so the held-out labels decide nothing. Fine-tuning is slow,
  /// so it gets one fold.
  void score_on_training_images() {
    const std::vector<Fold> folds =
        stratified_folds(train_.labels, options_.fine_tune ? 1 : enough_scored, group_);
    if (folds.empty()) return;
    std::vector<Tensor> labels;
    std::vector<Tensor> predicted;
    for (const Fold& fold : folds) {
      fit_head(rows_at(train_, fold.kept));
      const Labelled held_out = rows_at(train_, fold.held_out);
      labels.push_back(held_out.labels);
      predicted.push_back(classify(*model_.head, held_out.features));
    }
    summary_.scores = {folds.size() > 1 ? "cross-validation" : "held-out",
                       confusion_of(cat(labels), cat(predicted), data_.classes, group_)};
    if (!options_.fine_tune) return;

    const auto images_at = [&](const Tensor& rows) {
      return subset(data_.train, dist::all_gather(index_select(own_, 0, rows), group_));
    };
    const NamedTensors pretrained = model_.encoder.state_dict();
    tune_on(images_at(folds[0].kept));
    summary_.scores.fine_tuned = score_on(images_at(folds[0].held_out));
    model_.encoder.load_state_dict(pretrained);
  }

  void print_scores() {
    const auto& [scored_on, linear, fine_tuned] = summary_.scores;
    if (!linear)
      return note(
          "There are too few labels for a score; give some class a second image, or add test "
          "images.");
    const std::int64_t unscored = std::ranges::count(
        linear->classes.begin(), linear->classes.begin() + std::ssize(model_.classes), 0,
        &ClassScore::images);
    if (unscored > 0)
      note(fmt::format("The score does not cover {} with {}.", io::counted(unscored, "class"),
                       scored_on == "test" ? "no test image" : "only one image"));
    print("\n" + class_table(fine_tuned ? *fine_tuned : *linear));
    const auto show = [&](const char* name, const Confusion& score) {
      print(fmt::format(
          "{}: accuracy {:.2f}%, balanced accuracy {:.2f}%, on {}", name, 100 * score.accuracy(),
          100 * score.balanced_accuracy(),
          io::counted(score.images(), scored_on == "test" ? "test image" : "held-out image")));
    };
    show("Linear classifier", *linear);
    if (fine_tuned) show("Fine-tuned model", *fine_tuned);
    if (fine_tuned && fine_tuned->balanced_accuracy() < linear->balanced_accuracy())
      note("Fine-tuning lowered the score; leave out --fine-tune, or try another --lr.");
  }

  void finish() {
    print_scores();
    if (!has_converged_) note("The logistic regression did not converge; give a larger --penalty.");
    summary_.unreadable = unreadable_.known;
    if (group_.rank() == 0) save_fit(options_, model_, summary_);
    print(fmt::format("Wrote a classifier of {}, fitted to all {} with a penalty of {}, to {}",
                      io::counted(std::ssize(model_.classes), "class"),
                      io::counted(data_.train.images.size(), "image"), summary_.penalty,
                      io::printable(options_.out.string())));
    dist::barrier(group_);  // so that any rank may load it next
  }

  const FitOptions& options_;
  dist::Group group_;
  Pretrained model_;
  datasets::Collection data_;
  Tensor own_;      // the indices in `data_.train` of this rank's images
  Labelled train_;  // their features before any fine-tuning
  UnreadableImages unreadable_;
  FitSummary summary_;
  bool has_converged_ = true;
  Stopwatch since_printed_;
};

void check_numbers(const FitOptions& options) {
  check_penalty(options.penalty);
  check_tuning(options.tuning);
}

}  // namespace

void check_fit(const FitOptions& options) {
  check_numbers(options);
  const Fitting unused(options, {});
}

FitScores fit_classifier(const FitOptions& options, const dist::Group& group) {
  const dist::LongTimeout timeout(group);
  check_numbers(options);
  return Fitting(options, group).run();
}

}  // namespace weft::training
