// A folder of images: finding them, and reading splits and classes from their paths.
#include <algorithm>

#include "datasets/layouts.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

namespace fs = std::filesystem;

/// What systems and tools keep beside pictures, often with small copies of them.
bool is_hidden(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir" || name == "$RECYCLE.BIN";
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

struct Walk {
  void enter(const fs::path& folder, int depth) {
    constexpr int deepest = 100;
    if (depth > deepest)
      fail<InputError>("{} is nested more than {} folders deep, which is the limit",
                       io::excerpt(folder.string()), deepest);
    std::vector<fs::path> folders;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      const std::string& path = entry->path().native();
      std::error_code unknown;
      if (is_hidden(entry->path().filename())) {
        left_out.add(entry->is_directory(unknown) ? "hidden folder" : "hidden file", path);
      } else if (entry->is_directory(unknown)) {
        folders.push_back(entry->path());
      } else if (!entry->is_regular_file(unknown)) {
        left_out.add(entry->is_symlink(unknown) ? "broken link" : "other file", path);
      } else if (left_out.admits(path)) {
        files.push_back(path);
      }
    }
    if (error) left_out.add("unreadable folder", folder);
    std::ranges::sort(folders);
    for (const fs::path& inner : folders) {
      if (!fs::is_symlink(inner, error) || follows(inner)) enter(inner, depth + 1);
    }
  }

  /// A link is followed unless it leads to images that are read anyway.
  bool follows(const fs::path& link) {
    std::error_code error;
    const fs::path target = fs::canonical(link, error);
    bool is_new = !error && !is_inside(roots.front(), target);
    for (const fs::path& root : roots) is_new = is_new && !is_inside(target, root);
    is_new ? roots.push_back(target) : left_out.add("repeating link", link);
    return is_new;
  }

  std::vector<fs::path> roots;
  std::vector<std::string> files = {};
  LeftOut left_out = {};
};

/// The first folder of a relative path, or nothing.
std::string_view first_folder(std::string_view path) {
  const std::size_t end = path.find('/');
  return path.substr(0, end == std::string_view::npos ? 0 : end);
}

void place_in_splits(Listing& listing, std::size_t start) {
  for (const std::string_view path : listing.files) {
    const std::string_view split = first_folder(path.substr(start));
    const std::optional<Role> role = role_named(split);
    const std::string_view name = role ? first_folder(path.substr(start + split.size() + 1)) : "";
    // As in Tiny ImageNet's val/images/.
    listing.place(role.value_or(Role::unused), name == "images" ? "" : name);
  }
}

/// Without splits, folders are classes only if they are all that there is. A tree of years and
/// months has no labels.
void place_in_classes(Listing& listing, std::size_t start) {
  const auto depth = [&](std::string_view path) {
    return std::ranges::count(path.substr(start), '/');
  };
  const auto stray =
      std::ranges::find_if(listing.files, [&](std::string_view path) { return depth(path) != 1; });
  const bool has_classes = stray == listing.files.end();
  for (const std::string_view path : listing.files)
    listing.place(Role::train, has_classes ? first_folder(path.substr(start)) : "");
  if (!has_classes &&
      std::ranges::any_of(listing.files, [&](std::string_view path) { return depth(path) > 0; })) {
    listing.why_unlabelled = fmt::format(
        "The folders are not taken for classes, since {} is not exactly one folder deep.",
        io::excerpt(*stray));
  }
}

}  // namespace

Listing list_folder(const fs::path& folder) {
  Walk walk{{fs::canonical(folder)}};
  walk.enter(folder, 0);
  Listing listing{.files = std::move(walk.files), .notes = walk.left_out.notes()};
  if (listing.files.empty()) return listing;
  std::ranges::sort(listing.files);

  // The layout starts in the deepest folder that holds them all.
  const std::string& first = listing.files.front();
  const std::size_t shared = std::ranges::mismatch(first, listing.files.back()).in1 - first.begin();
  const std::size_t start = first.substr(0, shared).rfind('/') + 1;
  const bool has_splits = std::ranges::any_of(listing.files, [&](std::string_view path) {
    return role_named(first_folder(path.substr(start))) == Role::train;
  });
  // A class may be called "train" too, beside "bus" and "car".
  const bool has_other_split = std::ranges::any_of(listing.files, [&](std::string_view path) {
    return role_named(first_folder(path.substr(start))).value_or(Role::train) != Role::train;
  });
  has_splits&& has_other_split ? place_in_splits(listing, start) : place_in_classes(listing, start);
  return listing;
}

}  // namespace weft::datasets
