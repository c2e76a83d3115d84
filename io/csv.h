#pragma once

#include <weft/tensor/api.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace weft::io {

struct CsvRow {
  std::int64_t line;               ///< where it starts, from 1
  std::vector<std::string> cells;  ///< trimmed unless quoted; the last is not empty
};

/// Reads CSV (RFC 4180) with any separator, from the result of `to_utf8`. If the separator is a
/// space, several spaces count as one. Empty rows are skipped.
class WEFT_API CsvReader {
 public:
  CsvReader(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  /// Throws an `InputError` that names the line, for an unclosed quote or too many cells.
  std::optional<CsvRow> next();

 private:
  std::string cell();
  std::string quoted();

  std::string_view rest_;
  char separator_;
  std::int64_t line_ = 1;
};

/// A name as a cell: `printable`, and quoted if need be. If a spreadsheet would take it for a
/// formula, it gets an apostrophe in front. A number such as -1 stays as it is.
WEFT_API std::string csv_cell(std::string_view name);

}  // namespace weft::io
