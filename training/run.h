// A whole run, from the data's name to the scores: what the `weft` command does.
#pragma once

#include <weft/datasets/collection.h>
#include <weft/dist/group.h>
#include <weft/tensor/error.h>
#include <weft/training/confusion.h>
#include <weft/training/pretrained.h>
#include <weft/training/settings.h>

#include <filesystem>
#include <set>

namespace weft::training {

/// The names are the flags of `weft train`.
struct RunOptions {
  Settings settings = {};
  /// A name or a path, as `datasets::discover` takes it.
  std::string data = "fashion-mnist";
  /// If empty, the next free one of runs/001, runs/002 and so on.
  std::filesystem::path out = {};
  bool overwrite = false;
  bool evaluate = true;
  /// Whether the untrained encoder and raw pixels are scored too.
  bool baselines = true;
  /// The size of a validation set, which is not trained on and replaces the test images. It is the
  /// last images of an array, or a fixed random choice of files.
  std::int64_t hold_out = 0;
  /// Unless 0, the number of steps between kNN scores.
  std::int64_t knn_every = 0;
  /// Where to write a Chrome trace of one step, unless it is empty.
  std::filesystem::path timeline = {};
  /// Resumes from the last checkpoint in `out`, or starts if there is none. Settings or images that
  /// would change the run's mathematics are refused.
  bool resume = false;
  /// The steps between checkpoints, or 0 for one every ten minutes. The last step always has one.
  std::int64_t checkpoint_every = 0;
  std::int64_t keep_checkpoints = 3;
  /// Whether report.html is written.
  bool report = true;
  datasets::LabelOptions labels = {};
  /// Lets `resume` change the run's length or its images, also after it has finished. The heads and
  /// the optimizer's state stay, and the schedule is that of the new length.
  bool extend = false;
  /// The settings that a new run chooses for its data, and a resumed one takes from the run: any of
  /// "method", "model", "size", "epochs", "batch", "optimizer", "lr" and "weight_decay". The
  /// command names all that it was not given. Colour images then get the defaults for photographs,
  /// the batch is at most the number of images, and distillation takes at least 500 steps.
  std::set<std::string> automatic = {};
  /// The stored values that are black and white. Images of 8 bits need none; for others it is by
  /// default that of the starting weights, or the data's own.
  std::vector<double> value_range = {};
  /// Keeps the encoder with the best kNN score as best.safetensors. It needs validation images,
  /// from `hold_out` or the test split "val". Without `knn_every` it scores after each epoch.
  bool keep_best = false;
};

/// The options that the run in the folder was last started with, or nothing if it holds no run.
WEFT_API std::optional<RunOptions> options_of_run(const std::filesystem::path& folder);

/// SIGTERM, SIGINT or SIGHUP arrived, and a checkpoint has been written. Every rank throws it.
class WEFT_API Stopped : public Error {
 public:
  using Error::Error;
};

/// Throws the `InputError` that `train` would, so that it is reported once, before any rank starts.
WEFT_API void check_run(const RunOptions& options);

/// A whole run, which every rank calls. Rank 0 prints, and writes the run's folder. While it trains
/// it catches the signals of `Stopped`, unless the program handles or ignores them. DiLoCo's
/// workers are fixed subsets of the group, and the log has the first one's numbers.
WEFT_API void train(const RunOptions& options, const dist::Group& group = {});

/// Draws a few images beside their views, as weft-preview.png in `out` or else in runs/, and
/// returns that file's path.
WEFT_API std::filesystem::path preview(const RunOptions& options);

/// The names are the flags of `weft embed`. The defaults of those after `out` are what is stored
/// with the weights, and else ImageNet's.
struct EmbedOptions {
  /// Anything that `load_pretrained` takes.
  std::filesystem::path weights;
  std::string data;
  std::filesystem::path out;
  std::string model = {};
  std::optional<std::int64_t> size = {};
  std::vector<double> mean = {};
  std::vector<double> deviation = {};
  /// By default, a GPU if there is one.
  std::optional<Device> device = {};
  std::vector<double> value_range = {};
  std::optional<double> crop_fraction = {};
};

/// Throws the `InputError` that `write_embeddings` would, before any rank starts.
WEFT_API void check_embeddings(const EmbedOptions& options);

/// Every rank calls this. Rank 0 writes FILE.npy, with a row for each image that can be read, and
/// their names in FILE.paths.txt.
WEFT_API void write_embeddings(const EmbedOptions& options, const dist::Group& group = {});

/// The names are the flags of `weft eval`.
struct EvaluationOptions {
  /// Unless empty, it replaces the run's own data.
  std::string data = {};
  /// Whether `evaluate` scores the untrained encoder and raw pixels too.
  bool baselines = true;
  /// By default, the group's.
  std::optional<Device> device = {};
  /// With the run's own data, these default to the run's own labels.
  datasets::LabelOptions labels = {};
  /// Unless 0, that many of the training images of `data` are the test images, as in `RunOptions`.
  std::int64_t hold_out = 0;
  PretrainedOptions pretrained = {};
  /// Prints only JSON to standard output, and all else to standard error.
  bool json = false;
  /// Where to write a page with the scores and confusion matrices, unless it is empty.
  std::filesystem::path report = {};
};

/// The test accuracies, from 0 to 1, of simple classifiers on one encoder's frozen features.
struct Score {
  /// "trained" for the weights that were asked for; or "initial", "untrained" or "pixels".
  std::string key;
  std::string name;  ///< of its row in a table
  double knn = 0;
  double linear = 0;
  double few_label = 0;
  /// The linear probe's.
  Confusion confusion = {};
  /// That of the model's own head, if it has one that knows all the classes of the test images.
  std::optional<Confusion> classifier = {};
};

/// Scores a run, or its newest checkpoint if it has not finished, and then the baselines. Every
/// rank calls this and gets the scores, and rank 0 prints them.
WEFT_API std::vector<Score> evaluate(const std::filesystem::path& folder,
                                     const EvaluationOptions& options = {},
                                     const dist::Group& group = {});

/// Likewise scores anything that `load_pretrained` loads, each with its own preprocessing, on one
/// split and without baselines. The data is by default that of the runs among them.
WEFT_API std::vector<Score> evaluate_weights(const std::vector<std::string>& weights,
                                             const EvaluationOptions& options = {},
                                             const dist::Group& group = {});

/// The ranks that `prove` needs.
constexpr int proof_ranks = 3;

/// Checks a few steps of each method, for each way to split the work, against those of one process.
/// Every rank calls it, and rank 0 prints a table. Returns whether all agree.
WEFT_API bool prove(const std::vector<std::string>& methods, const dist::Group& world,
                    std::optional<Device> device = {});

}  // namespace weft::training
