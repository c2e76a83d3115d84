// `weft eval`.
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/tensor/version.h>

#include "dist/collectives/long_timeout.h"
#include "io/text.h"
#include "tensor/fail.h"
#include "training/eval/confusion.h"
#include "training/eval/pretrained_features.h"
#include "training/model/build_model.h"
#include "training/model/encoders.h"
#include "training/model/weights.h"
#include "training/report/report.h"
#include "training/run/progress.h"
#include "training/run/run_folder.h"

namespace weft::training {
namespace {

using Json = nlohmann::ordered_json;

/// Each flag that is given replaces the run's own. The run's column names apply only to its file.
RunOptions with_labels(RunOptions run, const datasets::LabelOptions& given) {
  datasets::LabelOptions& labels = run.labels;
  if (!given.file.empty()) labels = {.file = given.file, .test_split = labels.test_split};
  if (!given.label_column.empty()) labels.label_column = given.label_column;
  if (!given.split_column.empty()) labels.split_column = given.split_column;
  if (!given.test_split.empty()) labels.test_split = given.test_split;
  return run;
}

/// The data that the options name, or else the run's own, split as it was for the run.
RunData labelled_data(const std::optional<Summary>& run, const EvaluationOptions& options,
                      const datasets::RangeChoice& range) {
  const bool is_own = run && options.data.empty();
  if (is_own && options.hold_out != 0)
    fail<InputError>("--hold-out needs --data; on its own data, a run keeps its own split");
  const RunOptions wanted =
      is_own ? with_labels(run->options, options.labels)
             : RunOptions{
                   .data = options.data, .hold_out = options.hold_out, .labels = options.labels};
  RunData data(wanted, true, range, is_own ? run->held_out : std::vector<std::string>());
  if (is_own && wanted.hold_out > 0 && run->held_out.empty() &&
      data.fingerprint() != run->fingerprint) {
    fail<InputError>(
        "the images of {} have changed since the run, so its held-out images are unknown; "
        "restore them, or give --data with test images that it has not seen",
        io::printable(wanted.data));
  }
  if (!data.has_labels())
    fail<InputError>(
        "the data {} has no labels to score; give --data with a folder for each class, or a label "
        "file, and two images or more in a class",
        io::printable(wanted.data));
  if (!is_own && data.is_held_out && wanted.hold_out == 0)  // in place of the note on training
    data.notes.back() = "There are no test images, so a fifth of each class is held out.";
  return data;
}

/// What an evaluation prints and writes. Only rank 0 does either.
class Output {
 public:
  Output(const EvaluationOptions& options, const std::string& data, const dist::Group& group)
      : options_(options), data_(io::printable(data)), group_(group) {
    if (options.report.empty()) return;
    io::check_output({"--report", options.report, "an earlier report of `weft eval`",
                      io::has_signature(options.report, R"(content="weft eval")")},
                     {data, options.labels.file});
    io::check_writable("--report", options.report);
  }

  std::FILE* text() const { return options_.json ? stderr : stdout; }
  void print(const std::string& line) const {
    if (group_.rank() == 0) put(text(), "{}\n", line);
  }
  void announce(const std::string& model) const {
    print(fmt::format("Evaluating {} on {}", io::printable(model), data_));
  }
  void note(const std::string& sentence) {
    if (std::ranges::count(notes_, sentence) > 0) return;
    notes_.push_back(sentence);
    print("Note: " + sentence);
  }

  /// A collective.
  void finish(const std::vector<Score>& scores, const RunData& data, UnreadableImages& unreadable) {
    const std::vector<std::string> warnings = unreadable.share(group_);
    if (group_.rank() > 0) return;
    for (const std::string& warning : warnings) put(stderr, "weft: {}\n", warning);
    const std::string skipped = fmt::format("Skipped {} that could not be read",
                                            io::counted(std::ssize(unreadable.known), "image"));
    if (!unreadable.known.empty()) print(skipped);
    if (options_.json) put(stdout, "{}\n", json_of(scores, data, unreadable));
    if (options_.report.empty()) return;
    PageData page{{"data", data_}, {"notes", notes_}};
    page["notes"].push_back(describe_split(data));
    if (!unreadable.known.empty()) page["notes"].push_back(skipped + ".");
    add_scores(page, scores);
    std::error_code ignored;  // creating the file reports it
    std::filesystem::create_directories(options_.report.parent_path(), ignored);
    io::write_atomically(options_.report, render_template("evaluation.html", page));
    print("The report is in " + io::printable(options_.report.string()));
  }

 private:
  std::string json_of(const std::vector<Score>& scores, const RunData& data,
                      const UnreadableImages& unreadable) const {
    Json json{{"format_version", 1},
              {"weft_version", version()},
              {"data", data_},
              {"held_out", data.is_held_out},
              {"train_images", data.fit.images.size()},
              {"test_images", data.test.images.size()},
              {"notes", notes_},
              {"unreadable", unreadable.known}};
    for (const Score& score : scores) {
      Json row{{"name", score.name},
               {"kind", score.key},
               {"knn", score.knn},
               {"linear", score.linear},
               {"few_label", score.few_label}};
      row.update(confusion_json(score.confusion));
      row.erase("accuracy");
      if (score.classifier) row["classifier"] = confusion_json(*score.classifier);
      json["scores"].push_back(std::move(row));
    }
    return json.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

  const EvaluationOptions& options_;
  std::string data_;
  const dist::Group& group_;
  std::vector<std::string> notes_;
};

/// The first run among the weights, whose data and split serve for all. Runs must agree on the
/// data.
std::optional<Summary> run_with_data(const std::vector<std::string>& weights) {
  std::optional<Summary> first;
  for (const std::string& path : weights) {
    if (!holds_run(path)) continue;
    const Summary run = trained_run(path);
    if (!first) first = run;
    if (run.options.data != first->options.data)
      fail<InputError>("the runs trained on different data, {} and {}; give --data for all of them",
                       io::printable(first->options.data), io::printable(run.options.data));
  }
  if (!first) fail<InputError>("only a run has data of its own; give --data with labelled images");
  return first;
}

/// Whether the weights are a run that did not hold out the images that `first` did.
bool has_other_split(const std::string& weights, const Summary& first) {
  if (first.options.hold_out == 0 || !holds_run(weights)) return false;
  const Summary run = trained_run(weights);
  return run.options.hold_out != first.options.hold_out || run.held_out != first.held_out;
}

/// How the model's own head classifies the test rows, if it knows the names of all their classes.
std::optional<Confusion> head_confusion(Pretrained& model, const Labelled& test,
                                        const RunData& data, const dist::Group& group) {
  if (!model.head) return std::nullopt;
  std::map<std::string, std::int64_t> outputs;
  for (std::int64_t output = 0; const std::string& name : model.classes)
    outputs.emplace(name, output++);
  const auto name_of = [&](std::int64_t label) {
    return label < std::ssize(data.classes) ? data.classes[label] : std::to_string(label);
  };
  for (const std::int64_t label : data.test.labels.to_vector<std::int64_t>()) {
    if (!outputs.contains(name_of(label))) return std::nullopt;
  }
  std::vector<std::int64_t> labels = test.labels.to_vector<std::int64_t>();
  for (std::int64_t& label : labels) label = outputs.at(name_of(label));
  const NoGrad no_grad;
  std::vector<Tensor> predicted{tensor(std::vector<std::int64_t>())};
  for (std::int64_t begin = 0, rows = std::ssize(labels); begin < rows; begin += 1024) {
    const Tensor block = slice(test.features, 0, begin, std::min(begin + 1024, rows));
    predicted.push_back(argmax((*model.head)(block), 1).to(Device::cpu()));
  }
  return confusion_of(tensor(labels), cat(predicted), model.classes, group);
}

Score score_model(const std::string& name, Pretrained model, const RunData& data, Device device,
                  const dist::Group& group, UnreadableImages& unreadable, std::FILE* progress) {
  model.to(device);
  const auto rows_of = [&](const datasets::Part& part) {
    const Embedded found = embed_share(model, part.images, group, unreadable, progress);
    return Labelled{found.features, index_select(part.labels, 0, found.samples)};
  };
  const Labelled train = rows_of(data.fit);
  const Labelled test = rows_of(data.test);
  Score score = score_of("trained", io::printable(name), train, test, data.classes, group);
  score.classifier = head_confusion(model, test, data, group);
  return score;
}

void print_scores(const std::vector<Score>& scores, const RunData& data, const Output& output) {
  std::size_t width = 24;
  for (const Score& score : scores) width = std::max(width, score.name.size());
  output.print("\n" + describe_split(data));
  output.print(scores_by_class(scores));
  output.print(score_header(data, width));
  for (const Score& score : scores) output.print(score_row(score, width));
  for (const Score& score : scores) {
    if (!score.classifier) continue;
    output.print(fmt::format(
        "\nThe classifier in {} has an accuracy of {:.2f}%, and a balanced accuracy of {:.2f}%.",
        score.name, 100 * score.classifier->accuracy(),
        100 * score.classifier->balanced_accuracy()));
  }
}

}  // namespace

std::vector<Score> evaluate(const std::filesystem::path& folder, const EvaluationOptions& options,
                            const dist::Group& group) {
  const Summary run = trained_run(folder);
  if (options.pretrained != PretrainedOptions())  // the baselines are for the run's own inputs
    return evaluate_weights({folder.string()}, options, group);
  const Settings& settings = run.options.settings;
  const WeightsSource source(folder);
  const Weights weights(source);
  const std::vector<double>& range = run.options.value_range;
  const bool is_own = options.data.empty();
  const std::string& name = is_own ? run.options.data : options.data;
  const RunData data = labelled_data(
      run, options,
      range_choice(is_own ? range : std::vector<double>(), range, run.rounds_to_bytes));
  if (const Tensor& pixels = data.train.images.pixels(); pixels.defined() && !settings.size) {
    const Shape& shape = pixels.shape();
    if (Shape{run.images[0], shape[1], shape[2], shape[3]} != run.images || shape[0] < 2)
      fail<InputError>("--data {} has images of shape {}; give at least two like the run's, {}",
                       name, shape, run.images);
  }

  nn::Sequential encoder = initial_encoder(settings, run.images);
  weights.load_into(stored_module(encoder), settings.model);
  Output output(options, name, group);
  output.announce(source.path().string());
  for (const std::string& note : data.notes) output.note(note);
  UnreadableImages unreadable;
  const Device device = options.device ? *options.device : group.device();
  std::vector<Score> scores;
  Scorer{data, settings, run.images, device, group, unreadable, output.text(), true}.table(
      encoder, options.baselines, settings.init, run.init_fingerprint, scores);
  output.finish(scores, data, unreadable);
  return scores;
}

std::vector<Score> evaluate_weights(const std::vector<std::string>& weights,
                                    const EvaluationOptions& options, const dist::Group& group) {
  if (weights.empty()) fail<InputError>("there is nothing to score; give RUN_DIR or --weights");
  const dist::LongTimeout timeout(group);
  const std::optional<Summary> run = options.data.empty() ? run_with_data(weights) : std::nullopt;
  Output output(options, run ? run->options.data : options.data, group);
  std::vector<Pretrained> models;  // all at first, so that a bad one wastes no work
  models.reserve(weights.size());
  for (const std::string& path : weights)
    models.push_back(load_pretrained(path, options.pretrained));

  const Device device = options.device ? *options.device : group.device();
  UnreadableImages unreadable;
  std::vector<Score> scores;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    // Each model reads the pixels in its own value range.
    const RunData data =
        labelled_data(run, options, range_for(models[i], options.pretrained.value_range));
    output.announce(weights[i]);
    for (const std::string& note : data.notes) output.note(note);
    const std::string name = io::printable(weights[i]);
    if (run && has_other_split(weights[i], *run))
      output.note(name + " held out other images, so it may have trained on the test images.");
    if (const std::optional<BestEncoder> best = best_encoder_in(weights[i]))
      output.note(fmt::format(
          "{} was selected by its kNN score on validation images ({}). If those are the test "
          "images here, its scores are too high.",
          name, io::printable(best->validation)));
    scores.push_back(score_model(weights[i], std::move(models[i]), data, device, group, unreadable,
                                 output.text()));
    if (scores.back().classifier && data.is_held_out)
      output.note(name +
                  " is a classifier. If it was fitted to these images, its scores are too high.");
    if (i + 1 < weights.size()) continue;
    print_scores(scores, data, output);
    output.finish(scores, data, unreadable);
  }
  return scores;
}

}  // namespace weft::training
