#include "io/csv.h"

#include <algorithm>
#include <array>

#include "io/text.h"
#include "tensor/fail.h"

namespace weft::io {

std::string CsvReader::quoted() {
  std::string text;
  while (rest_.starts_with('"')) {  // a doubled quote ends one quoted span and starts the next
    const std::size_t end = rest_.find('"', 1);
    if (end == std::string_view::npos)
      fail<InputError>("line {} opens a quote that is never closed", line_);
    text += rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    if (rest_.starts_with('"')) text += '"';
  }
  line_ += std::ranges::count(text, '\n');
  return text;
}

std::string CsvReader::cell() {
  rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
  std::string text = quoted();
  const std::array stops{separator_, '\n'};
  const std::string_view plain = rest_.substr(0, rest_.find_first_of({stops.data(), stops.size()}));
  rest_.remove_prefix(plain.size());
  return text.append(trimmed(plain));
}

std::optional<CsvRow> CsvReader::next() {
  constexpr std::size_t max_cells = 65'536;
  while (!rest_.empty()) {
    CsvRow row{line_, {}};
    for (char stop = separator_; stop != '\n';) {
      if (row.cells.size() == max_cells)
        fail<InputError>("line {} has more than {} cells, which is the limit", row.line, max_cells);
      row.cells.push_back(cell());
      stop = rest_.empty() ? '\n' : rest_.front();
      rest_.remove_prefix(rest_.empty() ? 0 : 1);
    }
    ++line_;
    while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
    if (!row.cells.empty()) return row;
  }
  return std::nullopt;
}

std::string csv_cell(std::string_view name) {
  std::string text = printable(name);
  const std::string_view bare = trimmed(text);
  const bool is_number = bare.size() > 1 && bare.find_first_of("+-") == 0 &&
                         bare.find_first_not_of("0123456789.", 1) == std::string_view::npos;
  if (bare.find_first_of("=+-@") == 0 && !is_number) text.insert(0, "'");
  if (text.find_first_of(",;\"") == std::string::npos && trimmed(text) == text) return text;
  std::string cell = "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

}  // namespace weft::io
