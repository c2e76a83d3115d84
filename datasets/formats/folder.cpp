// A folder of images. It is scanned recursively, and the paths give the splits and the classes.
#include <algorithm>
#include <set>

#include "datasets/formats/readers.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

namespace fs = std::filesystem;

/// Operating systems and tools keep these beside images, often with thumbnails in them.
bool is_hidden(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir" || name == "$RECYCLE.BIN";
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

struct FolderScanner {
  void scan(const fs::path& folder, int depth) {
    constexpr int max_depth = 100;
    if (depth > max_depth)
      fail<InputError>("{} is nested more than {} folders deep, which is the limit",
                       io::excerpt(folder.string()), max_depth);
    std::vector<fs::path> folders;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      const std::string& path = entry->path().native();
      std::error_code unknown;
      if (is_hidden(entry->path().filename())) {
        skipped.add(entry->is_directory(unknown) ? "hidden folder" : "hidden file", path);
      } else if (entry->is_directory(unknown)) {
        folders.push_back(entry->path());
      } else if (!entry->is_regular_file(unknown)) {
        skipped.add(entry->is_symlink(unknown) ? "broken link" : "other file", path);
      } else if (entry->path().filename() == preview_file) {
        skipped.add("preview", path);
      } else if (skipped.admits(path)) {
        images.push_back({path});
      }
    }
    if (error) skipped.add("unreadable folder", folder);
    std::ranges::sort(folders);
    for (const fs::path& inner : folders) {
      if (!fs::is_symlink(inner, error) || follows(inner)) scan(inner, depth + 1);
    }
  }

  /// A symbolic link is followed unless it leads to images that are scanned anyway.
  bool follows(const fs::path& link) {
    std::error_code error;
    const fs::path target = fs::canonical(link, error);
    bool is_new = !error && !is_inside(top, target);
    // Scanning a folder reaches everything below it, except what is hidden.
    for (fs::path above = target; is_new && above.has_relative_path();
         above = above.parent_path()) {
      if (above == top || linked.contains(above)) is_new = false;
      if (is_hidden(above.filename())) break;
    }
    is_new ? static_cast<void>(linked.insert(target)) : skipped.add("repeating link", link);
    return is_new;
  }

  fs::path top;
  std::set<fs::path> linked = {};
  std::vector<ListedImage> images = {};
  SkipLog skipped = {};
};

/// The name of the folder at offset `start` in a path. It is empty if only a file's name is left.
std::string_view first_folder(std::string_view path, std::size_t start) {
  const std::size_t end = path.find('/', start);
  return end == std::string_view::npos ? "" : path.substr(start, end - start);
}

/// Parses a folder name such as "train", "val2017" or "seg_test".
std::optional<SplitKind> split_of_folder(std::string_view name) {
  constexpr std::string_view separators = "0123456789_-. ";
  const std::optional<SplitKind> split =
      split_named(name.substr(0, name.find_first_of(separators)));
  return split ? split : split_named(name.substr(name.find_last_of(separators) + 1));
}

/// Classes may be named "train" and "test" too, but then most folders have other names.
bool has_splits(const Listing& listing, std::size_t start) {
  std::set<std::string_view> folders;
  for (const ListedImage& image : listing.images) folders.insert(first_folder(image.file, start));
  folders.erase("");
  std::multiset<SplitKind> splits;
  for (const std::string_view folder : folders) {
    if (const std::optional<SplitKind> split = split_of_folder(folder)) splits.insert(*split);
  }
  return !splits.empty() && *splits.begin() != *splits.rbegin() &&
         2 * splits.size() >= folders.size();
}

/// The folders at offset `start` of the paths are splits, and the folders in those are classes.
void assign_splits(Listing& listing, std::size_t start) {
  const auto folder_of = [&](const ListedImage& image) { return first_folder(image.file, start); };
  for (auto image = listing.images.begin(); image != listing.images.end();) {
    const std::string_view folder = folder_of(*image);
    const auto end = std::find_if(image, listing.images.end(),
                                  [&](const auto& other) { return folder_of(other) != folder; });
    const SplitKind split = split_of_folder(folder).value_or(SplitKind::unused);
    // Some archives wrap their classes in another folder, as in train/train/cat and val/images.
    std::size_t classes = start + folder.size() + 1;
    while (classes < common_folder_length(image->file, end[-1].file)) {
      const std::string_view inner = first_folder(image->file, classes);
      if (inner != "images" && split_of_folder(inner) != split) break;
      classes += inner.size() + 1;
    }
    for (; image != end; ++image) {
      const std::string_view name = first_folder(image->file, classes);
      const bool is_class =
          split != SplitKind::unused && split_named(name) != SplitKind::unlabelled;
      image->assign(split, is_class ? name : "");
    }
  }
}

/// Without splits, folders are classes only if every image outside unlabelled/ is exactly one
/// folder deep. So a tree of years and months has no labels.
void assign_classes(Listing& listing, std::size_t top) {
  std::vector<ListedImage*> images;
  for (ListedImage& image : listing.images) {
    if (split_of_folder(first_folder(image.file, top)) != SplitKind::unlabelled)
      images.push_back(&image);
  }
  if (images.empty()) return;
  const std::size_t start = common_folder_length(images.front()->file, images.back()->file);
  const auto depth = [&](const ListedImage* image) {
    return std::ranges::count(std::string_view(image->file).substr(start), '/');
  };
  const auto stray = std::ranges::find_if(images, [&](auto* image) { return depth(image) != 1; });
  if (stray == images.end()) {
    for (ListedImage* image : images) image->label = first_folder(image->file, start);
  } else if (std::ranges::any_of(images, [&](auto* image) { return depth(image) > 0; })) {
    listing.why_unlabelled = fmt::format(
        "The folders are not taken for classes, since {} is not exactly one folder deep.",
        io::excerpt((*stray)->file));
  }
}

}  // namespace

std::size_t common_folder_length(std::string_view first, std::string_view last) {
  return first.substr(0, std::ranges::mismatch(first, last).in1 - first.begin()).rfind('/') + 1;
}

Listing list_folder(const fs::path& folder) {
  FolderScanner scanner{fs::canonical(folder)};
  scanner.scan(folder, 0);
  Listing listing{std::move(scanner.images)};
  scanner.skipped.report(listing.notes);
  if (listing.images.empty()) return listing;
  std::ranges::sort(listing.images, {}, &ListedImage::file);

  const std::size_t start =
      common_folder_length(listing.images.front().file, listing.images.back().file);
  has_splits(listing, start) ? assign_splits(listing, start) : assign_classes(listing, start);
  return listing;
}

}  // namespace weft::datasets
