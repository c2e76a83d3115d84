// A table of images' paths, labels and splits. Its separator and its column of paths are those
// under which its cells name files, so nothing is guessed from their looks.
#include <algorithm>
#include <set>

#include "datasets/layouts.h"
#include "io/csv.h"
#include "io/files.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

namespace fs = std::filesystem;
using io::CsvRow;
using io::is_file;

/// Finds the files that cells name, from the table's folder or else from the working one.
class Finder {
 public:
  explicit Finder(fs::path folder) : folder_(std::move(folder)) {}

  /// If there is no such file, the cell may be spelt as Windows allows.
  std::optional<std::string> find(std::string cell) {
    if (cell.empty() || cell.size() > 4096) return std::nullopt;
    if (is_file(folder_ / cell)) return tidied(folder_ / cell);
    if (is_file(cell)) return tidied(cell);
    std::ranges::replace(cell, '\\', '/');
    fs::path path = folder_;
    for (const fs::path& part : fs::path(cell)) path /= spelt_as_stored(path, part);
    return is_file(path) ? std::optional(tidied(path)) : std::nullopt;
  }

 private:
  /// Through a linked folder, ".." leads elsewhere than it seems to.
  static std::string tidied(const fs::path& path) {
    std::error_code error;
    const fs::path plain = path.lexically_normal();
    return plain == path || fs::equivalent(plain, path, error) ? plain : path;
  }

  std::string spelt_as_stored(const fs::path& folder, const std::string& name) {
    std::error_code error;
    if (fs::exists(folder / name, error) || !fs::is_directory(folder / ".", error)) return name;
    const auto [names, is_new] = lowercase_names_.try_emplace(folder.lexically_normal());
    for (fs::directory_iterator entry(is_new ? folder / "." : "", error);
         !error && entry != fs::directory_iterator(); entry.increment(error))
      names->second.emplace(io::lowercase(entry->path().filename().string()),
                            entry->path().filename());
    const std::string lower = io::lowercase(name);
    return names->second.count(lower) == 1 ? names->second.find(lower)->second : name;
  }

  fs::path folder_;
  std::map<fs::path, std::multimap<std::string, std::string>> lowercase_names_;
};

const std::string& cell_of(const CsvRow& row, std::optional<std::size_t> column) {
  static const std::string none;
  return column && *column < row.cells.size() ? row.cells[*column] : none;
}

struct Layout {
  char separator = 0;
  std::size_t paths = 0;
};

Layout find_layout(std::string_view text, Finder& finder) {
  constexpr int sampled_rows = 200;
  constexpr std::size_t sampled_columns = 32;
  Layout best;
  int most = 0;
  std::string fault;
  for (const char separator : {',', ';', '\t', '|', ' '}) {
    std::map<std::size_t, int> found;
    try {
      io::CsvReader reader(text, separator);
      std::optional<CsvRow> row = reader.next();
      for (int i = 0; row && i < sampled_rows; ++i, row = reader.next()) {
        for (std::size_t column = 0; column < std::min(row->cells.size(), sampled_columns);
             ++column)
          found[column] += finder.find(row->cells[column]) ? 1 : 0;
      }
    } catch (const InputError& error) {
      if (fault.empty()) fault = error.what();
    }
    for (const auto& [column, count] : found) {
      if (count > most) best = {separator, column};
      most = std::max(most, count);
    }
  }
  if (most > 0) return best;
  if (!fault.empty()) fail<InputError>("{}", fault);
  fail<InputError>(
      "no cell in its first {} rows is the path of a file; give a table of images' paths, from its "
      "own folder, and their labels",
      sampled_rows);
}

/// The likelier ones first.
const std::vector<std::string> label_names{"label",     "labels",     "class",    "class_name",
                                           "classname", "class name", "category", "target",
                                           "class_id",  "y"};
const std::vector<std::string> split_names{"split", "subset", "partition", "set"};

std::optional<std::size_t> column_named(const CsvRow& header,
                                        const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const auto found = std::ranges::find(header.cells, name, io::lowercase);
    if (found != header.cells.end()) return found - header.cells.begin();
  }
  return std::nullopt;
}

/// Among the rows `above` the first file's, the last that names a column of labels, or else the
/// last that is as wide as most rows.
std::optional<CsvRow> find_header(std::vector<CsvRow> above, const std::vector<CsvRow>& rows,
                                  std::size_t paths) {
  std::ranges::reverse(above);
  for (const CsvRow& row : above) {
    if (row.cells.size() > 1 && column_named(row, label_names).value_or(paths) != paths) return row;
  }
  for (const CsvRow& row : above) {
    const auto fits = [&](const CsvRow& other) { return other.cells.size() <= row.cells.size(); };
    if (2 * std::ranges::count_if(rows, fits) > std::ssize(rows)) return row;
  }
  return std::nullopt;
}

struct Columns {
  std::optional<std::size_t> labels;
  std::optional<std::size_t> splits;
};

Columns find_columns(const std::vector<CsvRow>& rows, const std::optional<CsvRow>& header,
                     std::size_t paths) {
  Columns columns;
  if (header) columns = {column_named(*header, label_names), column_named(*header, split_names)};
  std::map<std::size_t, bool> has_only_splits;  // for each other column that is not empty
  for (const CsvRow& row : rows) {
    for (std::size_t column = 0; column < row.cells.size(); ++column) {
      if (column == paths || column == columns.labels || column == columns.splits ||
          row.cells[column].empty())
        continue;
      has_only_splits.try_emplace(column, true).first->second &=
          role_named(row.cells[column]).has_value();
    }
  }
  std::vector<std::size_t> others;
  for (const auto& [column, is_of_splits] : has_only_splits) {
    const std::string name = header ? io::lowercase(cell_of(*header, column)) : "?";
    const bool counts_rows = column < paths && (name.empty() || name == "id" || name == "index");
    if (is_of_splits && !columns.splits) {
      columns.splits = column;
    } else if (!counts_rows) {
      others.push_back(column);
    }
  }
  if (columns.labels || others.empty()) return columns;
  if (others.size() == 1) return {others[0], columns.splits};
  const auto shown = [&](std::size_t column) {
    return io::excerpt(cell_of(header ? *header : rows.front(), column));
  };
  fail<InputError>(
      "columns {} ('{}') and {} ('{}') could each be the labels; name one 'label' in a header line",
      others[0] + 1, shown(others[0]), others[1] + 1, shown(others[1]));
}

struct Entry {
  std::string file;
  std::int64_t line;
  Role role;
  std::string label;
};

Entry entry_of(const CsvRow& row, std::string file, const Columns& columns) {
  const std::string& split = cell_of(row, columns.splits);
  const std::optional<Role> role = split.empty() ? Role::train : role_named(split);
  if (!role)
    fail<InputError>("line {} has the split '{}'; use train, val, test or unlabelled", row.line,
                     io::excerpt(split));
  return {std::move(file), row.line, *role, std::string(io::trimmed(cell_of(row, columns.labels)))};
}

Listing listing_of(std::vector<Entry> entries, LeftOut left_out) {
  std::ranges::stable_sort(entries, {}, &Entry::file);
  Listing listing;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const Entry& entry = entries[i];
    if (i == 0 || entry.file != entries[i - 1].file) {
      listing.files.push_back(entry.file);
      listing.place(entry.role, entry.label);
    } else if (entry.label == entries[i - 1].label && entry.role == entries[i - 1].role) {
      left_out.add("repeated row", fmt::format("line {}", entry.line));
    } else {
      fail<InputError>("lines {} and {} give {} different labels or splits; keep one",
                       entries[i - 1].line, entry.line, io::excerpt(entry.file));
    }
  }
  listing.notes = left_out.notes();
  return listing;
}

Listing read_table(const std::string& text, Finder finder) {
  const Layout layout = find_layout(text, finder);
  io::CsvReader reader(text, layout.separator);
  std::vector<CsvRow> rows;
  std::vector<std::string> files;
  std::vector<CsvRow> above;  // a title, a header, or files that are missing
  LeftOut left_out;
  const auto pass_over = [&](const char* kind, const CsvRow& row, std::size_t column) {
    left_out.add(kind, fmt::format("line {}: {}", row.line, cell_of(row, column)));
  };
  while (std::optional<CsvRow> row = reader.next()) {
    const std::string& cell = cell_of(*row, layout.paths);
    if (std::optional<std::string> file = finder.find(cell)) {
      rows.push_back(std::move(*row));
      files.push_back(std::move(*file));
    } else if (!cell.empty() && LeftOut::has_image_ending(cell)) {
      pass_over("missing file", *row, layout.paths);
    } else if (rows.empty()) {
      above.push_back(std::move(*row));
    } else {
      pass_over("fileless row", *row, cell.empty() ? 0 : layout.paths);
    }
  }
  if (rows.empty()) fail<InputError>("its files have vanished");

  const std::optional<CsvRow> header = find_header(above, rows, layout.paths);
  for (const CsvRow& row : above) {
    if (!header || row.line != header->line) pass_over("title line", row, 0);
  }

  const Columns columns = find_columns(rows, header, layout.paths);
  std::vector<Entry> entries;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (header && rows[i].cells.size() > header->cells.size()) {
      fail<InputError>(
          "line {} has {} cells, and its header, line {}, has {}; put quotes round a cell that "
          "holds a '{}'",
          rows[i].line, rows[i].cells.size(), header->line, header->cells.size(),
          io::printable({&layout.separator, 1}));
    }
    if (left_out.admits(files[i]))
      entries.push_back(entry_of(rows[i], std::move(files[i]), columns));
  }
  Listing listing = listing_of(std::move(entries), std::move(left_out));
  if (header && columns.labels && !column_named(*header, label_names))
    listing.notes.push_back(fmt::format("The column '{}' is taken for the labels.",
                                        io::excerpt(cell_of(*header, columns.labels))));
  return listing;
}

}  // namespace

Listing read_label_file(const fs::path& path) try {
  return read_table(io::as_text(io::read_bytes(path, 1 << 30)), Finder(path.parent_path()));
} catch (const InputError& error) {
  fail<InputError>("cannot read {} as a label file: {}", io::printable(path.string()),
                   error.what());
}

}  // namespace weft::datasets
