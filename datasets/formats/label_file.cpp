// A table of images' paths, labels and splits. Its separator and its column of paths are those
// under which its cells name files, so nothing is guessed from their looks.
#include <algorithm>
#include <set>

#include "datasets/formats/label_columns.h"
#include "io/files.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

namespace fs = std::filesystem;
using io::CsvRow;
using io::is_file;

/// Finds the files that cells name, from one of some folders or else from the working one.
class Finder {
 public:
  explicit Finder(std::vector<fs::path> folders) : folders_(std::move(folders)) {}

  /// If there is no such file, the cell may be spelt as Windows allows.
  std::optional<std::string> find(std::string cell) {
    if (cell.empty() || cell.size() > 4096) return std::nullopt;
    if (by_name_) {
      const auto [first, end] = by_name_->equal_range(cell);
      if (first == end) return std::nullopt;
      if (std::next(first) == end) return tidied(first->second);
      fail<InputError>("'{}' could be {} or {}; give the images' paths", io::excerpt(cell),
                       io::excerpt(first->second), io::excerpt(std::next(first)->second));
    }
    for (const fs::path& folder : folders_) {
      if (is_file(folder / cell)) return tidied(folder / cell);
    }
    if (is_file(cell)) return tidied(cell);
    std::ranges::replace(cell, '\\', '/');
    for (fs::path path : folders_) {
      for (const fs::path& part : fs::path(cell)) path /= spelt_as_stored(path, part);
      if (is_file(path)) return tidied(path);
    }
    return std::nullopt;
  }

  bool searches_by_name() const { return by_name_.has_value(); }

  /// From now on a cell is the name of an image anywhere in the first folder, with or without its
  /// extension.
  void search_by_name() {
    by_name_.emplace();
    for (const fs::path file : list_folder(folders_[0].empty() ? "." : folders_[0]).files) {
      by_name_->emplace(file.filename(), file);
      if (file.has_extension()) by_name_->emplace(file.stem(), file);
    }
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

  std::vector<fs::path> folders_;
  std::optional<std::multimap<std::string, std::string>> by_name_;
  std::map<fs::path, std::multimap<std::string, std::string>> lowercase_names_;
};

struct Layout {
  char separator = 0;
  std::size_t paths = 0;
};

/// For each column, the files that it names, and the first row that names each.
using Named = std::map<std::size_t, std::map<std::string, int>>;

/// Where images are called 1.jpg, 2.jpg and so on, any column of numbers names some.
void keep_column_of_ids(Named& found, const CsvRow& header) {
  std::erase_if(found, [&](const auto& entry) {
    const std::string& title = cell_of(header, entry.first);
    return (entry.first == 0 || !title.empty()) && !could_hold_ids(title);
  });
  const auto best =
      std::ranges::max_element(found, {}, [](const auto& entry) { return entry.second.size(); });
  for (const auto& [column, files] : found) {
    if (2 * files.size() > best->second.size() && files != best->second)
      fail<InputError>("columns {} and {} could each name the images; keep one, or give paths",
                       std::min(column, best->first) + 1, std::max(column, best->first) + 1);
  }
}

Layout find_layout(std::string_view text, Finder& finder) {
  constexpr int sampled_rows = 200;
  constexpr std::size_t sampled_columns = 32;
  Layout best;
  std::size_t most = 0;
  std::string fault;
  for (const char separator : {',', ';', '\t', '|', ' '}) {
    Named found;
    try {
      io::CsvReader reader(text, separator);
      std::optional<CsvRow> row = reader.next();
      const CsvRow first = row.value_or(CsvRow{});
      for (int i = 0; row && i < sampled_rows; ++i, row = reader.next()) {
        for (std::size_t column = 0; column < std::min(row->cells.size(), sampled_columns);
             ++column) {
          if (const auto file = finder.find(row->cells[column])) found[column].emplace(*file, i);
        }
      }
      if (finder.searches_by_name()) keep_column_of_ids(found, first);
    } catch (const InputError& error) {
      if (finder.searches_by_name()) found.clear();
      if (fault.empty()) fault = error.what();
    }
    for (const auto& [column, files] : found) {
      if (files.size() > most) best = {separator, column};
      most = std::max(most, files.size());
    }
  }
  if (most > 0) return best;
  if (!fault.empty()) fail<InputError>("{}", fault);
  if (!finder.searches_by_name()) {
    finder.search_by_name();
    return find_layout(text, finder);
  }
  fail<InputError>(
      "no cell in its first {} rows is the path of a file; give a table of images' paths, from its "
      "own folder, and their labels",
      sampled_rows);
}

struct Entry {
  std::string file;
  std::int64_t line;
  Role role;
  std::string label;
};

/// Images that lie beside those of the table, and have no row.
void count_unlisted(const std::vector<Entry>& entries, LeftOut& left_out) {
  std::set<fs::path> listed;
  std::set<fs::path> folders;
  for (const Entry& entry : entries) {
    listed.emplace(entry.file);
    folders.insert(fs::path(entry.file).parent_path());
  }
  for (const fs::path& folder : folders) {
    std::error_code error;
    for (fs::directory_iterator entry(folder / ".", error);
         !error && entry != fs::directory_iterator(); entry.increment(error)) {
      const fs::path path = folder / entry->path().filename();
      if (LeftOut::has_image_ending(path) && !listed.contains(path))
        left_out.add("unlisted image", path);
    }
  }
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

Listing read_table(const std::string& text, Finder finder, const LabelOptions& options) {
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

  const LabelColumns columns(rows, header, layout.paths, options);
  std::vector<Entry> entries;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (header && rows[i].cells.size() > header->cells.size()) {
      fail<InputError>(
          "line {} has {} cells, and its header, line {}, has {}; put quotes round a cell that "
          "holds a '{}'",
          rows[i].line, rows[i].cells.size(), header->line, header->cells.size(),
          io::printable({&layout.separator, 1}));
    }
    if (!left_out.admits(files[i])) continue;
    entries.push_back(
        {std::move(files[i]), rows[i].line, columns.role_in(rows[i]), columns.label_in(rows[i])});
  }
  LeftOut unlisted;
  if (options.file.empty()) count_unlisted(entries, unlisted);
  Listing listing = listing_of(std::move(entries), std::move(left_out));
  listing.names_splits = columns.has_splits();
  for (const std::string& note : unlisted.notes())
    listing.notes.push_back(note + " To train on those too, give --data FOLDER --labels FILE.");
  listing.notes.insert(listing.notes.end(), columns.notes().begin(), columns.notes().end());
  return listing;
}

}  // namespace

Listing read_label_file(const fs::path& path, const LabelOptions& options,
                        const fs::path& images) try {
  std::vector<fs::path> folders{path.parent_path()};
  if (!images.empty()) folders.insert(folders.begin(), images);
  return read_table(io::as_text(io::read_bytes(path, 1 << 30)), Finder(folders), options);
} catch (const InputError& error) {
  fail<InputError>("cannot read {} as a label file: {}", io::printable(path.string()),
                   error.what());
}

}  // namespace weft::datasets
