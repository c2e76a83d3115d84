// A folder of images: finding them, and reading splits and classes from their paths.
#include <algorithm>
#include <set>

#include "datasets/formats/layouts.h"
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
      } else if (entry->path().filename() == preview_file) {
        left_out.add("preview", path);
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
    bool is_new = !error && !is_inside(top, target);
    // The walk of a root reaches all that is below it, but for what is hidden.
    for (fs::path above = target; is_new && above.has_relative_path();
         above = above.parent_path()) {
      if (above == top || linked.contains(above)) is_new = false;
      if (is_hidden(above.filename())) break;
    }
    is_new ? static_cast<void>(linked.insert(target)) : left_out.add("repeating link", link);
    return is_new;
  }

  fs::path top;
  std::set<fs::path> linked = {};
  std::vector<std::string> files = {};
  LeftOut left_out = {};
};

/// The first folder of a relative path, or nothing.
std::string_view first_folder(std::string_view path) {
  const std::size_t end = path.find('/');
  return path.substr(0, end == std::string_view::npos ? 0 : end);
}

/// Such as "train", "val2017" or "seg_test".
std::optional<Role> role_of_folder(std::string_view name) {
  constexpr std::string_view breaks = "0123456789_-. ";
  const std::optional<Role> role = role_named(name.substr(0, name.find_first_of(breaks)));
  return role ? role : role_named(name.substr(name.find_last_of(breaks) + 1));
}

/// Classes may be called "train" and "test" too, but then there are more of other names.
bool has_splits(const Listing& listing, std::size_t start) {
  std::set<std::string_view> folders;
  for (const std::string_view path : listing.files)
    folders.insert(first_folder(path.substr(start)));
  folders.erase("");
  std::multiset<Role> roles;
  for (const std::string_view folder : folders) {
    if (const std::optional<Role> role = role_of_folder(folder)) roles.insert(*role);
  }
  return !roles.empty() && *roles.begin() != *roles.rbegin() && 2 * roles.size() >= folders.size();
}

void place_in_splits(Listing& listing, std::size_t start) {
  for (auto file = listing.files.begin(); file != listing.files.end();) {
    const auto split_of = [&](std::string_view path) { return first_folder(path.substr(start)); };
    const std::string_view split = split_of(*file);
    const auto end = std::find_if(file, listing.files.end(),
                                  [&](std::string_view path) { return split_of(path) != split; });
    const Role role = role_of_folder(split).value_or(Role::unused);
    // Archives wrap their classes once more, as in train/train/cat and val/images.
    std::size_t classes = start + split.size() + 1;
    while (role != Role::unused && classes < end_of_shared_folders(*file, end[-1])) {
      const std::string_view inner = first_folder(std::string_view(*file).substr(classes));
      if (inner != "images" && role_of_folder(inner) != role) break;
      classes += inner.size() + 1;
    }
    for (; file != end; ++file) {
      const std::string_view name =
          role == Role::unused ? "" : first_folder(std::string_view(*file).substr(classes));
      listing.place(role, role_named(name) == Role::unlabelled ? "" : name);
    }
  }
}

/// Without splits, folders are classes only if they are all that there is beside unlabelled/. A
/// tree of years and months has no labels.
void place_in_classes(Listing& listing, std::size_t top) {
  const auto is_unlabelled = [&](std::string_view path) {
    return role_of_folder(first_folder(path.substr(top))) == Role::unlabelled;
  };
  std::vector<std::string_view> others;
  std::ranges::remove_copy_if(listing.files, std::back_inserter(others), is_unlabelled);
  const std::size_t start =
      others.empty() ? top : end_of_shared_folders(others.front(), others.back());
  const auto depth = [&](std::string_view path) {
    return std::ranges::count(path.substr(start), '/');
  };
  const auto stray =
      std::ranges::find_if(others, [&](std::string_view path) { return depth(path) != 1; });
  const bool has_classes = stray == others.end();
  for (const std::string_view path : listing.files) {
    listing.place(Role::train,
                  has_classes && !is_unlabelled(path) ? first_folder(path.substr(start)) : "");
  }
  if (!has_classes &&
      std::ranges::any_of(others, [&](std::string_view path) { return depth(path) > 0; })) {
    listing.why_unlabelled = fmt::format(
        "The folders are not taken for classes, since {} is not exactly one folder deep.",
        io::excerpt(*stray));
  }
}

}  // namespace

std::size_t end_of_shared_folders(std::string_view first, std::string_view last) {
  return first.substr(0, std::ranges::mismatch(first, last).in1 - first.begin()).rfind('/') + 1;
}

Listing list_folder(const fs::path& folder) {
  Walk walk{fs::canonical(folder)};
  walk.enter(folder, 0);
  Listing listing{.files = std::move(walk.files), .notes = walk.left_out.notes()};
  if (listing.files.empty()) return listing;
  std::ranges::sort(listing.files);

  const std::size_t start = end_of_shared_folders(listing.files.front(), listing.files.back());
  has_splits(listing, start) ? place_in_splits(listing, start) : place_in_classes(listing, start);
  return listing;
}

}  // namespace weft::datasets
