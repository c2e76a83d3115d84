// The data for scores.html.
#include <fmt/format.h>

#include <cmath>

#include "io/text.h"
#include "training/eval/confusion.h"
#include "training/report/report.h"

namespace weft::training {
namespace {

/// A matrix of more classes would be too wide to read.
constexpr std::size_t most_in_matrix = 24;
constexpr std::int64_t most_in_list = 1000;

/// All classes if they are few. Otherwise those of the commonest mistakes, with each pair adjacent.
std::vector<std::int64_t> matrix_classes(const Confusion& confusion) {
  std::vector<std::int64_t> chosen;
  const auto add = [&](std::int64_t label) {
    if (chosen.size() < most_in_matrix && std::ranges::count(chosen, label) == 0)
      chosen.push_back(label);
  };
  const std::int64_t count = std::ssize(confusion.classes);
  std::vector<std::array<std::int64_t, 3>> mistakes;
  for (std::int64_t label = 0; std::cmp_greater(count, most_in_matrix) && label < count; ++label) {
    for (const auto& [predicted, times] : confusion.classes[label].mistakes)
      mistakes.push_back({-times, label, predicted});
  }
  std::ranges::sort(mistakes);
  for (const auto& [negated_times, label, predicted] : mistakes) {
    add(label);
    add(predicted);
  }
  for (std::int64_t label = 0; label < count; ++label) add(label);
  return chosen;
}

/// The square root keeps a rare mistake visible.
PageData cell_of(std::int64_t count, const ClassScore& row, bool is_correct) {
  if (count == 0) return PageData::object();
  const double fraction = static_cast<double>(count) / static_cast<double>(row.images);
  return {{"count", count}, {"hue", is_correct ? 218 : 8}, {"shade", 0.8 * std::sqrt(fraction)}};
}

void add_matrix(PageData& section, const Confusion& confusion) {
  const std::vector<std::int64_t> shown = matrix_classes(confusion);
  const bool is_part = shown.size() < confusion.classes.size();
  for (const std::int64_t label : shown) {
    const ClassScore& score = confusion.classes[label];
    PageData cells;
    std::int64_t others = score.images;
    for (const std::int64_t column : shown) {
      const std::int64_t count = column == label                   ? score.correct
                                 : score.mistakes.contains(column) ? score.mistakes.at(column)
                                                                   : 0;
      cells.push_back(cell_of(count, score, column == label));
      others -= count;
    }
    if (is_part) cells.push_back(cell_of(others, score, false));
    section["columns"].push_back(io::excerpt(score.name));
    section["rows"].push_back({{"name", io::excerpt(score.name)}, {"cells", cells}});
  }
  if (!is_part) return;
  section["columns"].push_back("(all others)");
  section["part"] = fmt::format(
      "It shows the {} of {} classes that are most often confused, and the list starts with the "
      "least accurate.",
      shown.size(), confusion.classes.size());
}

PageData section_of(const std::string& title, const Confusion& confusion) {
  PageData section{{"title", title},
                   {"accuracy", 100 * confusion.accuracy()},
                   {"balanced", 100 * confusion.balanced_accuracy()}};
  add_matrix(section, confusion);
  std::vector<std::int64_t> listed = classes_to_show(confusion, most_in_list);
  if (section.contains("part"))
    std::ranges::stable_sort(
        listed, {}, [&](std::int64_t label) { return confusion.classes[label].accuracy(); });
  for (const std::int64_t label : listed) {
    const ClassScore& score = confusion.classes[label];
    section["classes"].push_back({{"name", io::excerpt(score.name)},
                                  {"images", score.images},
                                  {"percent", 100 * score.accuracy()},
                                  {"mistake", commonest_mistake(confusion, score)}});
  }
  return section;
}

}  // namespace

void add_scores(PageData& page, const std::vector<Score>& scores) {
  for (const Score& score : scores) {
    const bool is_baseline = score.key != "trained";
    page["scores"].push_back(
        {{"kind", is_baseline ? "baseline" : "trained"},
         {"title", score.name},
         {"percents", {100 * score.knn, 100 * score.linear, 100 * score.few_label}}});
    if (is_baseline) continue;
    PageData& sections = page["confusions"];
    if (score.classifier)
      sections.push_back(section_of(score.name + ": its own classifier", *score.classifier));
    sections.push_back(section_of(score.name + ": the linear probe", score.confusion));
  }
}

}  // namespace weft::training
