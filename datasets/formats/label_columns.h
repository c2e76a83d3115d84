// Detects which columns of a label file hold the labels and the splits, and parses their cells.
#pragma once

#include "datasets/formats/listing.h"
#include "io/csv.h"

namespace weft::datasets {

/// Returns an empty string if the row has no such column.
const std::string& cell_of(const io::CsvRow& row, std::optional<std::size_t> column);

/// Whether a column with this title could identify images. Row numbers and labels cannot.
bool could_hold_ids(const std::string& title);

/// Finds the header among the rows `above` the first file. It is the last one that names a label
/// column, or else the last one that is as wide as most rows.
std::optional<io::CsvRow> find_header(std::vector<io::CsvRow> above,
                                      const std::vector<io::CsvRow>& rows, std::size_t path_column);

class LabelColumns {
 public:
  /// If the columns are ambiguous, throws an `InputError` that names the candidates.
  LabelColumns(const std::vector<io::CsvRow>& rows, std::optional<io::CsvRow> header,
               std::size_t path_column, const LabelOptions& options);

  std::string label_in(const io::CsvRow& row) const;
  SplitKind split_in(const io::CsvRow& row) const;
  bool has_splits() const { return split_column_.has_value(); }
  /// Notes for the user on the columns that were guessed.
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  std::optional<std::size_t> requested_column(const char* flag, const std::string& name) const;
  void guess_splits(const std::vector<io::CsvRow>& rows, std::size_t column);
  void choose_labels(const std::vector<io::CsvRow>& rows,
                     const std::vector<std::size_t>& candidates);

  std::optional<io::CsvRow> header_;
  std::optional<std::size_t> label_column_;
  std::optional<std::size_t> split_column_;
  bool is_guess_ = false;
  std::vector<std::string> notes_;
};

}  // namespace weft::datasets
