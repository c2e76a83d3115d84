#include "training/eval/confusion.h"

#include <weft/dist/collectives.h>

#include <nlohmann/json.hpp>

#include "io/text.h"
#include "tensor/fail.h"

namespace weft::training {

double ClassScore::accuracy() const {
  return static_cast<double>(correct) / static_cast<double>(images);
}

std::int64_t Confusion::images() const {
  std::int64_t total = 0;
  for (const ClassScore& score : classes) total += score.images;
  return total;
}

double Confusion::accuracy() const {
  std::int64_t correct = 0;
  for (const ClassScore& score : classes) correct += score.correct;
  return static_cast<double>(correct) / static_cast<double>(images());
}

double Confusion::balanced_accuracy() const {
  double total = 0;
  double count = 0;
  for (const ClassScore& score : classes) {
    if (score.images == 0) continue;
    total += score.accuracy();
    ++count;
  }
  return total / count;
}

Confusion confusion_of(const Tensor& labels, const Tensor& predicted,
                       const std::vector<std::string>& names, const dist::Group& group) {
  if (labels.ndim() != 1 || predicted.shape() != labels.shape() || labels.dtype() != DType::i64 ||
      predicted.dtype() != DType::i64) {
    fail("confusion_of: needs labels and predictions as i64 [n]; got {} {} and {} {}",
         labels.dtype(), labels.shape(), predicted.dtype(), predicted.shape());
  }
  const auto of_all_ranks = [&](const Tensor& own) {
    return dist::all_gather(own.to(Device::cpu()), group).to_vector<std::int64_t>();
  };
  const std::vector<std::int64_t> truths = of_all_ranks(labels);
  const std::vector<std::int64_t> guesses = of_all_ranks(predicted);

  Confusion confusion;
  std::vector<ClassScore>& classes = confusion.classes;
  for (const std::string& name : names) classes.push_back({name});
  for (std::size_t i = 0; i < truths.size(); ++i) {
    for (const std::int64_t label : {truths[i], guesses[i]}) {
      constexpr std::int64_t most = 1'000'000;
      if (label < 0 || label >= most)
        fail("confusion_of: classes must be from 0 to {}, got {}", most - 1, label);
      while (std::ssize(classes) <= label) classes.push_back({std::to_string(classes.size())});
    }
    ClassScore& score = classes[truths[i]];
    ++score.images;
    ++(guesses[i] == truths[i] ? score.correct : score.mistakes[guesses[i]]);
  }
  return confusion;
}

std::vector<std::int64_t> classes_to_show(const Confusion& confusion, std::int64_t most) {
  std::vector<std::int64_t> shown;
  for (std::int64_t label = 0; label < std::ssize(confusion.classes); ++label) {
    if (confusion.classes[label].images > 0) shown.push_back(label);
  }
  if (std::ssize(shown) <= most) return shown;
  std::ranges::stable_sort(shown, {},
                           [&](std::int64_t label) { return confusion.classes[label].accuracy(); });
  shown.resize(most);
  return shown;
}

std::string commonest_mistake(const Confusion& confusion, const ClassScore& score) {
  if (score.mistakes.empty()) return "";
  const auto& [label, count] =
      *std::ranges::max_element(score.mistakes, {}, [](const auto& cell) { return cell.second; });
  return fmt::format("{} ({})", io::excerpt(confusion.classes[label].name), count);
}

std::string class_table(const Confusion& confusion) {
  const std::vector<std::int64_t> shown = classes_to_show(confusion, 20);
  std::size_t width = 5;
  for (const std::int64_t label : shown)
    width = std::max(width, io::excerpt(confusion.classes[label].name).size());
  std::string text =
      fmt::format("{:<{}}  Images  Accuracy, %  Most often taken for\n", "Class", width);
  for (const std::int64_t label : shown) {
    const ClassScore& score = confusion.classes[label];
    text += fmt::format("{:<{}}{:>8}{:>13.2f}{}{}\n", io::excerpt(score.name), width, score.images,
                        100 * score.accuracy(), score.mistakes.empty() ? "" : "  ",
                        commonest_mistake(confusion, score));
  }
  const std::int64_t scored = std::ranges::count_if(confusion.classes, &ClassScore::images);
  if (scored > std::ssize(shown))
    text += fmt::format("These are the {} least accurate of {} classes.\n", shown.size(), scored);
  return text;
}

nlohmann::ordered_json confusion_json(const Confusion& confusion) {
  using Json = nlohmann::ordered_json;
  Json classes = Json::array();
  Json cells = Json::array();
  for (std::int64_t label = 0; const ClassScore& score : confusion.classes) {
    classes.push_back({{"name", io::printable(score.name)},
                       {"images", score.images},
                       {"accuracy", score.images > 0 ? Json(score.accuracy()) : Json()}});
    std::map<std::int64_t, std::int64_t> row = score.mistakes;
    if (score.correct > 0) row[label] = score.correct;
    for (const auto& [predicted, count] : row) cells.push_back({label, predicted, count});
    ++label;
  }
  return {{"accuracy", confusion.accuracy()},
          {"balanced_accuracy", confusion.balanced_accuracy()},
          {"classes", classes},
          {"confusion", cells}};
}

}  // namespace weft::training
