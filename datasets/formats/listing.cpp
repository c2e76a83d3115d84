#include "datasets/formats/listing.h"

#include <weft/autograd/factories.h>

#include <algorithm>
#include <set>

#include "datasets/image/formats.h"
#include "io/files.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

std::string extension_of(const std::string& path) {
  const std::size_t dot = path.find_last_of("./");
  return dot == std::string::npos || path[dot] == '/' ? "" : io::lowercase(path.substr(dot));
}

/// Keeps the training images and one other split, which becomes the test split. By default that is
/// "test", unless only the validation images have labels.
void choose_test_split(Listing& listing, const std::string& requested) {
  const auto has_labels = [&](SplitKind split) {
    return std::ranges::any_of(listing.images, [&](const ListedImage& image) {
      return image.split == split && !image.label.empty();
    });
  };
  const SplitKind usual = has_labels(SplitKind::test)         ? SplitKind::test
                          : has_labels(SplitKind::validation) ? SplitKind::validation
                                                              : SplitKind::train;
  const SplitKind chosen =
      requested.empty() ? usual : split_named(requested).value_or(SplitKind::train);
  if (!requested.empty() && (chosen == SplitKind::train || !has_labels(chosen)))
    fail<InputError>("--test-split is '{}', but the data has no such split with labels to score",
                     requested);
  SkipLog skipped;
  for (auto& [file, split, label] : listing.images) {
    if (split == SplitKind::train) continue;
    if (split != chosen)
      skipped.add(split == SplitKind::unused ? "stray image" : "unused split's image", file);
    split = split == chosen ? SplitKind::test : SplitKind::unused;
  }
  std::erase_if(listing.images, [](const auto& image) { return image.split == SplitKind::unused; });
  skipped.report(listing.notes);
}

/// The classes of both splits, sorted by name, so that a class which one split lacks shifts no
/// other's number. Classes that look like mistakes get a note.
std::vector<std::string> find_classes(Listing& listing) {
  std::map<std::string, bool> is_trained;
  for (const auto& [file, split, label] : listing.images) {
    if (!label.empty()) is_trained[label] |= split == SplitKind::train;
  }
  std::vector<std::string> names;
  names.reserve(is_trained.size());
  for (const auto& entry : is_trained) names.push_back(entry.first);
  std::ranges::stable_sort(names, {}, io::lowercase);

  if (const auto pair = std::ranges::adjacent_find(names, {}, io::lowercase); pair != names.end()) {
    listing.notes.push_back(
        fmt::format("The classes '{}' and '{}' differ only in letter case, and count as two.",
                    io::excerpt(pair[0]), io::excerpt(pair[1])));
  }
  std::vector<std::string> unseen;
  for (const std::string& name : names) {
    if (!is_trained[name]) unseen.push_back(name);
    if (std::set<std::string>{"-1", "na", "n/a", "nan", "null"}.contains(io::lowercase(name)))
      listing.notes.push_back(
          fmt::format("'{}' counts as a class; for no label, leave the cell empty.", name));
  }
  if (!unseen.empty() && unseen.size() < names.size()) {
    listing.notes.push_back(fmt::format(
        "The test images have {} with no training image, such as '{}'; those count as wrong.",
        io::counted(std::ssize(unseen), "class"), io::excerpt(unseen.front())));
  }
  return names;
}

/// Without this check, every image of a format whose library is missing would count as damaged.
void check_libraries(const Listing& listing) {
  for (const ListedImage& image : listing.images) {
    const ImageFormat* format = format_with_extension(extension_of(image.file));
    try {
      if (format != nullptr) format->load_library();
    } catch (const InputError& error) {
      fail<InputError>("cannot read {} files, such as {}: {}, or move those files", format->name,
                       io::excerpt(image.file), error.what());
    }
  }
}

/// The most common number of bands among up to 1,000 files. Grey converts to any number.
std::int64_t find_channels(Listing& listing) {
  const std::size_t count = std::min<std::size_t>(listing.images.size(), 1000);
  std::map<int, std::int64_t> files_with{{3, 0}};
  std::string stack;
  for (std::size_t i = 0; i < count; ++i) {
    const std::string& file = listing.images[i * listing.images.size() / count].file;
    const ImageHeader header = header_of(file);
    if (header.channels > 1) ++files_with[header.channels];
    if (header.has_more_pages && stack.empty()) stack = file;
  }
  if (!stack.empty())
    listing.notes.push_back(fmt::format(
        "Only the first page is read of TIFF files with several, such as {}.", io::excerpt(stack)));
  const int channels = std::ranges::max_element(files_with, {}, [](const auto& entry) {
                         return entry.second;
                       })->first;
  if (channels != 3) listing.notes.push_back(fmt::format("The images have {} bands.", channels));
  return channels;
}

/// Moves the files of one split, or of all, out of the listing. Only `classes` count as labels.
Part take_part(Listing& listing, std::int64_t channels, std::optional<SplitKind> split,
               const std::vector<std::string>& classes = {}) {
  std::map<std::string_view, std::int64_t> numbers;
  for (const std::string& name : classes) numbers.emplace(name, numbers.size());
  std::vector<std::string> files;
  std::vector<std::int64_t> labels;
  for (ListedImage& image : listing.images) {
    if (split && image.split != split) continue;
    files.push_back(std::move(image.file));
    labels.push_back(numbers.contains(image.label) ? numbers.at(image.label) : -1);
  }
  const bool has_label = std::ranges::any_of(labels, [](std::int64_t label) { return label >= 0; });
  return {Images(std::move(files), channels), has_label ? tensor(labels) : Tensor()};
}

}  // namespace

std::optional<SplitKind> split_named(std::string_view name) {
  using enum SplitKind;
  static const std::map<std::string, SplitKind> splits{
      {"train", train},          {"training", train},        {"test", test},
      {"testing", test},         {"privatetest", test},      {"val", validation},
      {"valid", validation},     {"validation", validation}, {"dev", validation},
      {"eval", validation},      {"publictest", validation}, {"unlabeled", unlabelled},
      {"unlabelled", unlabelled}};
  const auto found = splits.find(io::lowercase(name));
  return found == splits.end() ? std::nullopt : std::optional(found->second);
}

void ListedImage::assign(SplitKind new_split, std::string_view new_label) {
  split = new_split == SplitKind::unlabelled ? SplitKind::train : new_split;
  label = new_split == SplitKind::unlabelled ? "" : new_label;
}

Collection to_collection(Listing listing, Wanted wanted, const std::filesystem::path& path,
                         const std::string& test_split) {
  if (listing.images.empty()) {
    fail<InputError>(
        "the data {} has no JPEG, PNG, WebP, TIFF or HEIC file, and no IDX or CIFAR files. {}",
        io::printable(path.string()),
        listing.notes.empty() ? "Give a folder with images" : listing.notes.front());
  }
  check_libraries(listing);
  const std::int64_t channels = find_channels(listing);
  if (wanted == Wanted::all_images)
    return {take_part(listing, channels, {}), {}, {}, listing.notes};
  if (std::ranges::count(listing.images, SplitKind::train, &ListedImage::split) == 0)
    fail<InputError>("the data {} has only validation and test images, and none to train on",
                     io::printable(path.string()));
  choose_test_split(listing, test_split);
  if (wanted == Wanted::training_images)
    return {take_part(listing, channels, SplitKind::train), {}, {}, listing.notes};

  if (!listing.why_unlabelled.empty()) listing.notes.push_back(listing.why_unlabelled);
  const std::vector<std::string> classes = find_classes(listing);
  return {take_part(listing, channels, SplitKind::train, classes),
          take_part(listing, channels, SplitKind::test, classes), classes, listing.notes};
}

bool has_image_extension(const std::string& path) {
  return format_with_extension(extension_of(path)) != nullptr;
}

void SkipLog::add(const std::string& kind, const std::string& path) {
  constexpr std::size_t max_kinds = 24;
  auto& [count, first] =
      kinds_[kinds_.size() < max_kinds || kinds_.contains(kind) ? kind : "other file"];
  if (count++ == 0 || path < first) first = path;
}

bool SkipLog::admits(const std::string& path) {
  if (has_image_extension(path)) return true;
  const std::string extension = extension_of(path);
  // What follows the last dot in "scan 12.30.05" or "photo.jpg?size=large" is not an extension.
  const bool has_extension =
      extension.size() > 1 && extension.size() < 13 &&
      extension.find_first_not_of(".0123456789") != std::string::npos &&
      extension.find_first_not_of(".0123456789abcdefghijklmnopqrstuvwxyz") == std::string::npos;
  if (!has_extension && format_of_bytes(io::first_bytes(path, 12)) != nullptr) return true;
  add(has_extension ? extension + " file" : "other file", path);
  return false;
}

void SkipLog::report(std::vector<std::string>& notes, std::string_view advice) const {
  std::vector<std::string> parts;
  parts.reserve(kinds_.size());
  for (const auto& [kind, found] : kinds_) {
    parts.push_back(fmt::format("{} ({}{})", io::counted(found.first, kind),
                                found.first > 1 ? "such as " : "", io::excerpt(found.second)));
  }
  if (!parts.empty())
    notes.push_back(fmt::format("Left out {}.{}", fmt::join(parts, ", "), advice));
}

}  // namespace weft::datasets
