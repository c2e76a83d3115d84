#include "datasets/formats/label_columns.h"

#include <algorithm>
#include <regex>
#include <set>

#include "io/text.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

using io::CsvRow;

/// The usual column names, with the likeliest first.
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
std::optional<SplitKind> split_marked_by(const std::string& name) {
  const std::string lower = io::lowercase(name);
  if (lower.size() > 32 || lower == "invalid") return std::nullopt;
  static const std::regex form("(?:is|in)?[_ -]?([a-z]+?)[_ -]?(?:img|image|set|split)?");
  std::smatch parts;
  if (!std::regex_match(lower, parts, form)) return std::nullopt;
  return parts[1] == "holdout" ? SplitKind::validation : split_named(parts[1].str());
}

/// Whether this is a title that pandas or R give to their column of row numbers.
bool counts_rows(const std::string& name) {
  return name.empty() || name == "index" || name == "unnamed: 0";
}

std::optional<bool> parse_bool(const std::string& cell) {
  static const std::map<std::string, bool> words{{"true", true}, {"1", true},      {"1.0", true},
                                                 {"yes", true},  {"false", false}, {"0", false},
                                                 {"0.0", false}, {"no", false},    {"", false}};
  const auto found = words.find(io::lowercase(cell));
  return found == words.end() ? std::nullopt : std::optional(found->second);
}

struct ColumnSummary {
  bool has_only_splits = true;
  bool has_only_bools = true;
  std::set<SplitKind> splits = {};
};

/// Whether two columns group the rows in the same way, as a class's name and its number do.
bool agree(const std::vector<CsvRow>& rows, std::size_t a, std::size_t b) {
  std::map<std::string_view, std::string_view> a_to_b;
  std::map<std::string_view, std::string_view> b_to_a;
  return std::ranges::all_of(rows, [&](const CsvRow& row) {
    const std::string& left = cell_of(row, a);
    const std::string& right = cell_of(row, b);
    return a_to_b.emplace(left, right).first->second == right &&
           b_to_a.emplace(right, left).first->second == left;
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
                                  std::size_t path_column) {
  std::ranges::reverse(above);
  for (CsvRow& row : above) {  // NumPy writes a header as a comment
    if (row.cells.size() > 1 && row.cells[0] == "#" && row.cells.size() > rows[0].cells.size())
      row.cells.erase(row.cells.begin());
    if (row.cells[0].size() > 1 && row.cells[0].starts_with('#'))
      row.cells[0] = std::string(io::trimmed(std::string_view(row.cells[0]).substr(1)));
  }
  for (const CsvRow& row : above) {
    const std::vector<std::size_t> named = columns_named(row, label_names);
    if (row.cells.size() > 1 && !named.empty() && named[0] != path_column) return row;
  }
  for (const CsvRow& row : above) {
    const auto fits = [&](const CsvRow& other) { return other.cells.size() <= row.cells.size(); };
    if (2 * std::ranges::count_if(rows, fits) > std::ssize(rows)) return row;
  }
  return std::nullopt;
}

LabelColumns::LabelColumns(const std::vector<CsvRow>& rows, std::optional<CsvRow> header,
                           std::size_t path_column, const LabelOptions& options)
    : header_(std::move(header)),
      label_column_(requested_column("--label-column", options.label_column)),
      split_column_(requested_column("--split-column", options.split_column)) {
  const CsvRow names = header_.value_or(CsvRow{});
  const std::vector<std::size_t> named_labels = columns_named(names, label_names);
  if (const auto named = columns_named(names, split_names);
      !split_column_ && !named.empty() && named[0] != label_column_)
    split_column_ = named[0];
  if (!label_column_ && !named_labels.empty()) choose_labels(rows, named_labels);

  std::map<std::size_t, ColumnSummary> summaries;  // of the remaining columns that are not empty
  for (const CsvRow& row : rows) {
    for (std::size_t column = 0; column < row.cells.size(); ++column) {
      const std::string& cell = row.cells[column];
      if (column == path_column || column == label_column_ || column == split_column_ ||
          cell.empty())
        continue;
      ColumnSummary& seen = summaries[column];
      const std::optional<SplitKind> split = split_named(cell);
      seen.has_only_splits &= split.has_value();
      seen.has_only_bools &= parse_bool(cell).has_value();
      if (split) seen.splits.insert(*split);
    }
  }
  std::vector<std::size_t> others;
  std::vector<std::size_t> split_candidates;
  for (const auto& [column, seen] : summaries) {
    const std::string name = header_ ? io::lowercase(cell_of(names, column)) : "?";
    const bool is_row_number = column < path_column && (counts_rows(name) || name == "id");
    const bool marks_split = seen.has_only_bools && split_marked_by(name);
    if (!split_column_ &&
        (seen.has_only_splits || marks_split || (label_column_ && seen.splits.size() > 1))) {
      split_candidates.push_back(column);
    } else if (!is_row_number) {
      others.push_back(column);
    }
  }
  if (split_candidates.size() > 1 && !agree(rows, split_candidates[0], split_candidates[1])) {
    fail<InputError>("columns {} and {} could each be the splits; name one with --split-column",
                     split_candidates[0] + 1, split_candidates[1] + 1);
  }
  if (!split_candidates.empty()) guess_splits(rows, split_candidates[0]);
  if (label_column_ || others.empty()) return;
  is_guess_ = true;
  choose_labels(rows, others);
  if (header_) {
    notes_.push_back(fmt::format("The column '{}' is taken for the labels.",
                                 io::excerpt(cell_of(*header_, label_column_))));
  }
}

std::optional<std::size_t> LabelColumns::requested_column(const char* flag,
                                                          const std::string& name) const {
  if (name.empty()) return std::nullopt;
  if (!header_) fail<InputError>("it has no header line, in which {} could name a column", flag);
  const std::vector<std::size_t> found = columns_named(*header_, {io::lowercase(name)});
  if (!found.empty()) return found[0];
  fail<InputError>("{} is '{}', and its columns are {}", flag, io::excerpt(name),
                   io::excerpt(fmt::format("{}", fmt::join(header_->cells, ", "))));
}

void LabelColumns::guess_splits(const std::vector<CsvRow>& rows, std::size_t column) {
  split_column_ = column;
  if (!header_) return;
  const std::string name = io::excerpt(cell_of(*header_, column));
  const auto is_true = [&](const CsvRow& row) {
    return parse_bool(cell_of(row, column)).value_or(false);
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
  label_column_ = candidates[0];
  if (header_ && io::lowercase(cell_of(*header_, label_column_)) == "label") return;
  const auto conflicts = [&](std::size_t column) {
    return is_guess_ ? column != candidates[0] : !agree(rows, candidates[0], column);
  };
  if (std::ranges::none_of(candidates, conflicts)) return;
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
  const std::string_view label = io::trimmed(cell_of(row, label_column_));
  // pandas writes whole numbers as 3.0 in a column that has an empty cell.
  const std::size_t point = label.find_first_not_of("-0123456789");
  const bool is_whole = point > 0 && point != std::string_view::npos && label.substr(point) == ".0";
  return std::string(is_whole ? label.substr(0, point) : label);
}

SplitKind LabelColumns::split_in(const CsvRow& row) const {
  if (!split_column_) return SplitKind::train;
  const std::string& cell = cell_of(row, split_column_);
  const std::optional<SplitKind> marked =
      header_ ? split_marked_by(cell_of(*header_, split_column_)) : std::nullopt;
  if (const std::optional<bool> flag = parse_bool(cell); marked && flag)
    return *flag ? *marked : *marked == SplitKind::train ? SplitKind::test : SplitKind::train;
  if (const std::optional<SplitKind> split = cell.empty() ? SplitKind::train : split_named(cell))
    return *split;
  fail<InputError>("line {} has the split '{}'; use train, val, test or unlabelled", row.line,
                   io::excerpt(cell));
}

}  // namespace weft::datasets
