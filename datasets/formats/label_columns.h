// Which of a label file's columns hold the labels and the splits, and what their cells mean.
#pragma once

#include "datasets/formats/layouts.h"
#include "io/csv.h"

namespace weft::datasets {

/// Empty where the row has no such column.
const std::string& cell_of(const io::CsvRow& row, std::optional<std::size_t> column);

/// False for the title of a column of row numbers or of labels.
bool could_hold_ids(const std::string& title);

/// Among the rows `above` the first file's, the last that names a column of labels, or else the
/// last that is as wide as most rows.
std::optional<io::CsvRow> find_header(std::vector<io::CsvRow> above,
                                      const std::vector<io::CsvRow>& rows, std::size_t paths);

class LabelColumns {
 public:
  /// Where more than one reading is possible, an `InputError` names the candidates.
  LabelColumns(const std::vector<io::CsvRow>& rows, std::optional<io::CsvRow> header,
               std::size_t paths, const LabelOptions& options);

  std::string label_in(const io::CsvRow& row) const;
  Role role_in(const io::CsvRow& row) const;
  bool has_splits() const { return splits_.has_value(); }
  /// They say which columns were taken, where their names do not.
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  std::optional<std::size_t> column_asked(const char* flag, const std::string& name) const;
  void guess_splits(const std::vector<io::CsvRow>& rows, std::size_t column);
  void choose_labels(const std::vector<io::CsvRow>& rows,
                     const std::vector<std::size_t>& candidates);

  std::optional<io::CsvRow> header_;
  std::optional<std::size_t> labels_;
  std::optional<std::size_t> splits_;
  bool is_guess_ = false;
  std::vector<std::string> notes_;
};

}  // namespace weft::datasets
