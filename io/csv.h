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

/// The rows of RFC 4180, with any separator, in what `as_text` gave. Spaces that separate count as
/// one. Rows with nothing in them are passed over.
class WEFT_API CsvReader {
 public:
  CsvReader(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  /// A quote that is never closed, or a row of too many cells, is an `InputError` with its line.
  std::optional<CsvRow> next();

 private:
  std::string cell();
  std::string quoted();

  std::string_view rest_;
  char separator_;
  std::int64_t line_ = 1;
};

}  // namespace weft::io
