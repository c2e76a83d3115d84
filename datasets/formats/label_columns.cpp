#include "datasets/formats/label_columns.h"

#include <algorithm>
#include <regex>
#include <set>

#include "io/text.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

using io::CsvRow;

/// The likelier ones first.
const std::vector<std::string> label_names{"label",      "labels",    "class",
                                           "class_name", "classname", "class name",
                                           "category",   "target",    "class_id"};
const std::vector<std::string> split_names{"split", "subset", "partition", "set"};

std::vector<std::size_t> columns_named(const CsvRow& header,
                                       const std::vector<std::string>& names) {
  std::vector<std::size_t> columns;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(header.cells, name, io::lowercase);
    if (found != header.cells.end()) columns.push_back(found - header.cells.begin());
  }
  return columns;
}

/// The split that a column such as "is_valid", "inTest" or "is_training_img" marks.
std::optional<Role> role_marked_by(const std::string& name) {
  const std::string lower = io::lowercase(name);
  if (lower.size() > 32 || lower == "invalid") return std::nullopt;
  static const std::regex form("(?:is|in)?[_ -]?([a-z]+?)[_ -]?(?:img|image|set|split)?");
  std::smatch parts;
  if (!std::regex_match(lower, parts, form)) return std::nullopt;
  return parts[1] == "holdout" ? Role::validation : role_named(parts[1].str());
}

/// As pandas and R write their row numbers.
bool counts_rows(const std::string& name) {
  return name.empty() || name == "index" || name == "unnamed: 0";
}

std::optional<bool> truth_of(const std::string& cell) {
  static const std::map<std::string, bool> words{{"true", true}, {"1", true},      {"1.0", true},
                                                 {"yes", true},  {"false", false}, {"0", false},
                                                 {"0.0", false}, {"no", false},    {"", false}};
  const auto found = words.find(io::lowercase(cell));
  return found == words.end() ? std::nullopt : std::optional(found->second);
}

/// What a column's cells are.
struct Contents {
  bool has_only_splits = true;
  bool has_only_truths = true;
  std::set<Role> roles = {};
};

/// Whether the two divide the rows alike, as a class's name and its number do.
bool agree(const std::vector<CsvRow>& rows, std::size_t a, std::size_t b) {
  std::map<std::string_view, std::string_view> forth;
  std::map<std::string_view, std::string_view> back;
  return std::ranges::all_of(rows, [&](const CsvRow& row) {
    const std::string& left = cell_of(row, a);
    const std::string& right = cell_of(row, b);
    return forth.emplace(left, right).first->second == right &&
           back.emplace(right, left).first->second == left;
  });
}

}  // namespace

const std::string& cell_of(const CsvRow& row, std::optional<std::size_t> column) {
  static const std::string none;
  return column && *column < row.cells.size() ? row.cells[*column] : none;
}

bool could_hold_ids(const std::string& title) {
  const std::string name = io::lowercase(title);
  return !counts_rows(name) && std::ranges::count(label_names, name) == 0;
}

std::optional<CsvRow> find_header(std::vector<CsvRow> above, const std::vector<CsvRow>& rows,
                                  std::size_t paths) {
  std::ranges::reverse(above);
  for (CsvRow& row : above) {  // NumPy writes a header as a comment
    if (row.cells.size() > 1 && row.cells[0] == "#" && row.cells.size() > rows[0].cells.size())
      row.cells.erase(row.cells.begin());
    if (row.cells[0].size() > 1 && row.cells[0].starts_with('#'))
      row.cells[0] = std::string(io::trimmed(std::string_view(row.cells[0]).substr(1)));
  }
  for (const CsvRow& row : above) {
    const std::vector<std::size_t> named = columns_named(row, label_names);
    if (row.cells.size() > 1 && !named.empty() && named[0] != paths) return row;
  }
  for (const CsvRow& row : above) {
    const auto fits = [&](const CsvRow& other) { return other.cells.size() <= row.cells.size(); };
    if (2 * std::ranges::count_if(rows, fits) > std::ssize(rows)) return row;
  }
  return std::nullopt;
}

LabelColumns::LabelColumns(const std::vector<CsvRow>& rows, std::optional<CsvRow> header,
                           std::size_t paths, const LabelOptions& options)
    : header_(std::move(header)),
      labels_(column_asked("--label-column", options.label_column)),
      splits_(column_asked("--split-column", options.split_column)) {
  const CsvRow names = header_.value_or(CsvRow{});
  const std::vector<std::size_t> named_labels = columns_named(names, label_names);
  if (const auto named = columns_named(names, split_names);
      !splits_ && !named.empty() && named[0] != labels_)
    splits_ = named[0];
  if (!labels_ && !named_labels.empty()) choose_labels(rows, named_labels);

  std::map<std::size_t, Contents> contents;  // of each other column that is not empty
  for (const CsvRow& row : rows) {
    for (std::size_t column = 0; column < row.cells.size(); ++column) {
      const std::string& cell = row.cells[column];
      if (column == paths || column == labels_ || column == splits_ || cell.empty()) continue;
      Contents& seen = contents[column];
      const std::optional<Role> role = role_named(cell);
      seen.has_only_splits &= role.has_value();
      seen.has_only_truths &= truth_of(cell).has_value();
      if (role) seen.roles.insert(*role);
    }
  }
  std::vector<std::size_t> others;
  std::vector<std::size_t> of_splits;
  for (const auto& [column, seen] : contents) {
    const std::string name = header_ ? io::lowercase(cell_of(names, column)) : "?";
    const bool is_row_number = column < paths && (counts_rows(name) || name == "id");
    const bool marks_split = seen.has_only_truths && role_marked_by(name);
    if (!splits_ && (seen.has_only_splits || marks_split || (labels_ && seen.roles.size() > 1))) {
      of_splits.push_back(column);
    } else if (!is_row_number) {
      others.push_back(column);
    }
  }
  if (of_splits.size() > 1 && !agree(rows, of_splits[0], of_splits[1])) {
    fail<InputError>("columns {} and {} could each be the splits; name one with --split-column",
                     of_splits[0] + 1, of_splits[1] + 1);
  }
  if (!of_splits.empty()) guess_splits(rows, of_splits[0]);
  if (labels_ || others.empty()) return;
  is_guess_ = true;
  choose_labels(rows, others);
  if (header_) {
    notes_.push_back(fmt::format("The column '{}' is taken for the labels.",
                                 io::excerpt(cell_of(*header_, labels_))));
  }
}

std::optional<std::size_t> LabelColumns::column_asked(const char* flag,
                                                      const std::string& name) const {
  if (name.empty()) return std::nullopt;
  if (!header_) fail<InputError>("it has no header line, in which {} could name a column", flag);
  const std::vector<std::size_t> found = columns_named(*header_, {io::lowercase(name)});
  if (!found.empty()) return found[0];
  fail<InputError>("{} is '{}', and its columns are {}", flag, io::excerpt(name),
                   io::excerpt(fmt::format("{}", fmt::join(header_->cells, ", "))));
}

void LabelColumns::guess_splits(const std::vector<CsvRow>& rows, std::size_t column) {
  splits_ = column;
  if (!header_) return;
  const std::string name = io::excerpt(cell_of(*header_, column));
  const auto is_true = [&](const CsvRow& row) {
    return truth_of(cell_of(row, column)).value_or(false);
  };
  if (io::lowercase(name).ends_with("valid") &&
      2 * std::ranges::count_if(rows, is_true) > std::ssize(rows)) {
    fail<InputError>(
        "its column '{}' is mostly true, so it could mark the usable images or those for "
        "validation; rename it, or give it as --split-column",
        name);
  }
  notes_.push_back(fmt::format("The column '{}' is taken for the splits.", name));
}

void LabelColumns::choose_labels(const std::vector<CsvRow>& rows,
                                 const std::vector<std::size_t>& candidates) {
  labels_ = candidates[0];
  if (header_ && io::lowercase(cell_of(*header_, labels_)) == "label") return;
  const auto is_rival = [&](std::size_t column) {
    return is_guess_ ? column != candidates[0] : !agree(rows, candidates[0], column);
  };
  if (std::ranges::none_of(candidates, is_rival)) return;
  std::vector<std::string> shown;
  shown.reserve(candidates.size());
  for (const std::size_t column : candidates)
    shown.push_back(
        fmt::format("{} ('{}')", column + 1, cell_of(header_.value_or(rows[0]), column)));
  fail<InputError>(
      "columns {} could each be the labels; name one 'label' in a header line, or give "
      "--label-column",
      io::excerpt(fmt::format("{}", fmt::join(shown, ", "))));
}

std::string LabelColumns::label_in(const CsvRow& row) const {
  const std::string_view label = io::trimmed(cell_of(row, labels_));
  // pandas writes whole numbers as 3.0 in a column that has an empty cell.
  const std::size_t point = label.find_first_not_of("-0123456789");
  const bool is_whole = point > 0 && point != std::string_view::npos && label.substr(point) == ".0";
  return std::string(is_whole ? label.substr(0, point) : label);
}

Role LabelColumns::role_in(const CsvRow& row) const {
  if (!splits_) return Role::train;
  const std::string& cell = cell_of(row, splits_);
  const std::optional<Role> marked =
      header_ ? role_marked_by(cell_of(*header_, splits_)) : std::nullopt;
  if (const std::optional<bool> truth = truth_of(cell); marked && truth)
    return *truth ? *marked : *marked == Role::train ? Role::test : Role::train;
  if (const std::optional<Role> role = cell.empty() ? Role::train : role_named(cell)) return *role;
  fail<InputError>("line {} has the split '{}'; use train, val, test or unlabelled", row.line,
                   io::excerpt(cell));
}

}  // namespace weft::datasets
