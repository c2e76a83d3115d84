// Which of a label file's columns hold the labels and the splits, and what their cells mean.
#pragma once

#include "datasets/layouts.h"
#include "io/csv.h"

namespace weft::datasets {

/// Empty where the row has no such column.
const std::string& cell_of(const io::CsvRow& row, std::optional<std::size_t> column);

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
  /// Says which column was taken for the labels, if its name does not.
  std::optional<std::string> note() const;

 private:
  std::optional<std::size_t> column_asked(const char* flag, const std::string& name) const;
  void choose_labels(const std::vector<io::CsvRow>& rows,
                     const std::vector<std::size_t>& candidates);

  std::optional<io::CsvRow> header_;
  std::optional<std::size_t> labels_;
  std::optional<std::size_t> splits_;
  bool is_guess_ = false;
};

}  // namespace weft::datasets
