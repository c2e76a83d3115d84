// A label file: a CSV table of image paths, labels and splits. Its separator and its path column
// are detected by testing which choice makes the cells name files that exist.
#include <algorithm>
#include <set>

#include "datasets/formats/label_columns.h"
#include "datasets/formats/readers.h"
#include "io/files.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

namespace fs = std::filesystem;
using io::CsvRow;
using io::is_file;

/// Finds the file that a cell names, relative to one of the given folders or to the working one.
class FileResolver {
 public:
  explicit FileResolver(std::vector<fs::path> folders) : folders_(std::move(folders)) {}

  /// A path that does not exist is tried as on Windows: with backslashes, and in any letter case.
  std::optional<std::string> find(std::string cell) {
    if (cell.empty() || cell.size() > 4096) return std::nullopt;
    if (by_name_) {
      const auto [first, end] = by_name_->equal_range(cell);
      if (first == end) return std::nullopt;
      if (std::next(first) == end) return normalized(first->second);
      fail<InputError>("'{}' could be {} or {}; give the images' paths", io::excerpt(cell),
                       io::excerpt(first->second), io::excerpt(std::next(first)->second));
    }
    for (const fs::path& folder : folders_) {
      if (is_file(folder / cell)) return normalized(folder / cell);
    }
    if (is_file(cell)) return normalized(cell);
    std::ranges::replace(cell, '\\', '/');
    for (fs::path path : folders_) {
      for (const fs::path& part : fs::path(cell)) path /= match_case(path, part);
      if (is_file(path)) return normalized(path);
    }
    return std::nullopt;
  }

  bool searches_by_name() const { return by_name_.has_value(); }

  /// From now on, a cell is the file name of an image anywhere below the first folder, with or
  /// without its extension.
  void search_by_name() {
    by_name_.emplace();
    for (const ListedImage& image : list_folder(folders_[0].empty() ? "." : folders_[0]).images) {
      const fs::path file = image.file;
      by_name_->emplace(file.filename(), file);
      if (file.has_extension()) by_name_->emplace(file.stem(), file);
    }
  }

 private:
  /// Keeps a ".." that follows a symbolic link, since removing it would name another file.
  static std::string normalized(const fs::path& path) {
    std::error_code error;
    const fs::path plain = path.lexically_normal();
    return plain == path || fs::equivalent(plain, path, error) ? plain : path;
  }

  std::string match_case(const fs::path& folder, const std::string& name) {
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

struct Dialect {
  char separator = 0;
  std::size_t path_column = 0;
};

/// For each column, the files that it names, each with the first row that names it.
using FilesByColumn = std::map<std::size_t, std::map<std::string, int>>;

/// If images are named 1.jpg, 2.jpg and so on, any column of numbers matches some of them. This
/// drops the row numbers and the labels, and refuses what is still ambiguous.
void keep_column_of_ids(FilesByColumn& found, const CsvRow& header) {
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

Dialect detect_dialect(std::string_view text, FileResolver& resolver) {
  constexpr int sampled_rows = 200;
  constexpr std::size_t sampled_columns = 32;
  Dialect best;
  std::size_t best_count = 0;
  std::string first_error;
  for (const char separator : {',', ';', '\t', '|', ' '}) {
    FilesByColumn found;
    try {
      io::CsvReader reader(text, separator);
      std::optional<CsvRow> row = reader.next();
      const CsvRow first = row.value_or(CsvRow{});
      for (int i = 0; row && i < sampled_rows; ++i, row = reader.next()) {
        for (std::size_t column = 0; column < std::min(row->cells.size(), sampled_columns);
             ++column) {
          if (const auto file = resolver.find(row->cells[column])) found[column].emplace(*file, i);
        }
      }
      if (resolver.searches_by_name()) keep_column_of_ids(found, first);
    } catch (const InputError& error) {
      if (resolver.searches_by_name()) found.clear();
      if (first_error.empty()) first_error = error.what();
    }
    for (const auto& [column, files] : found) {
      if (files.size() > best_count) best = {separator, column};
      best_count = std::max(best_count, files.size());
    }
  }
  if (best_count > 0) return best;
  if (!first_error.empty()) fail<InputError>("{}", first_error);
  if (!resolver.searches_by_name()) {
    resolver.search_by_name();
    return detect_dialect(text, resolver);
  }
  fail<InputError>(
      "no cell in its first {} rows is the path of a file; give a table of labels and of image "
      "paths relative to its folder",
      sampled_rows);
}

struct Entry : ListedImage {
  std::int64_t line;
};

/// Counts the images that have no row, but are in the same folder as one that has.
void count_unlisted(const std::vector<Entry>& entries, SkipLog& skipped) {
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
      if (has_image_extension(path) && !listed.contains(path)) skipped.add("unlisted image", path);
    }
  }
}

Listing listing_of(std::vector<Entry> entries, SkipLog skipped) {
  std::ranges::stable_sort(entries, {}, &Entry::file);
  Listing listing;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const Entry& entry = entries[i];
    if (i == 0 || entry.file != entries[i - 1].file) {
      listing.images.push_back({entry.file});
      listing.images.back().assign(entry.split, entry.label);
    } else if (entry.label == entries[i - 1].label && entry.split == entries[i - 1].split) {
      skipped.add("repeated row", fmt::format("line {}", entry.line));
    } else {
      fail<InputError>("lines {} and {} give {} different labels or splits; keep one",
                       entries[i - 1].line, entry.line, io::excerpt(entry.file));
    }
  }
  skipped.report(listing.notes);
  return listing;
}

Listing read_table(const std::string& text, FileResolver resolver, const LabelOptions& options) {
  const Dialect dialect = detect_dialect(text, resolver);
  io::CsvReader reader(text, dialect.separator);
  std::vector<CsvRow> rows;
  std::vector<std::string> files;
  std::vector<CsvRow> above;  // the rows before the first file: titles and the header
  SkipLog skipped;
  const auto skip_row = [&](const char* kind, const CsvRow& row, std::size_t column) {
    skipped.add(kind, fmt::format("line {}: {}", row.line, cell_of(row, column)));
  };
  while (std::optional<CsvRow> row = reader.next()) {
    const std::string& cell = cell_of(*row, dialect.path_column);
    if (std::optional<std::string> file = resolver.find(cell)) {
      rows.push_back(std::move(*row));
      files.push_back(std::move(*file));
    } else if (!cell.empty() && has_image_extension(cell)) {
      skip_row("missing file", *row, dialect.path_column);
    } else if (rows.empty()) {
      above.push_back(std::move(*row));
    } else {
      skip_row("fileless row", *row, cell.empty() ? 0 : dialect.path_column);
    }
  }
  if (rows.empty()) fail<InputError>("the files that it names were removed while it was read");

  const std::optional<CsvRow> header = find_header(above, rows, dialect.path_column);
  for (const CsvRow& row : above) {
    if (!header || row.line != header->line) skip_row("title line", row, 0);
  }

  const LabelColumns columns(rows, header, dialect.path_column, options);
  std::vector<Entry> entries;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (header && rows[i].cells.size() > header->cells.size()) {
      fail<InputError>(
          "line {} has {} cells, and its header, line {}, has {}; put quotes around a cell that "
          "holds a '{}'",
          rows[i].line, rows[i].cells.size(), header->line, header->cells.size(),
          io::printable({&dialect.separator, 1}));
    }
    if (!skipped.admits(files[i])) continue;
    entries.push_back({{std::move(files[i]), columns.split_in(rows[i]), columns.label_in(rows[i])},
                       rows[i].line});
  }
  SkipLog unlisted;
  if (options.file.empty()) count_unlisted(entries, unlisted);
  Listing listing = listing_of(std::move(entries), std::move(skipped));
  listing.has_split_column = columns.has_splits();
  unlisted.report(listing.notes, " To train on those too, give --data FOLDER --labels FILE.");
  listing.notes.insert(listing.notes.end(), columns.notes().begin(), columns.notes().end());
  return listing;
}

}  // namespace

Listing read_label_file(const fs::path& path, const LabelOptions& options,
                        const fs::path& images) try {
  std::vector<fs::path> folders{path.parent_path()};
  if (!images.empty()) folders.insert(folders.begin(), images);
  return read_table(io::to_utf8(io::read_bytes(path, 1 << 30)), FileResolver(folders), options);
} catch (const InputError& error) {
  fail<InputError>("cannot read {} as a label file: {}", io::printable(path.string()),
                   error.what());
}

}  // namespace weft::datasets
