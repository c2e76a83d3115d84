// Image files with their splits and labels, as a folder or a label file lists them.
#pragma once

#include <weft/datasets/collection.h>

#include <map>

namespace weft::datasets {

enum class SplitKind : std::uint8_t { train, unlabelled, test, validation, unused };

/// Parses the name of a split, such as "train", "Test" or "val".
std::optional<SplitKind> split_named(std::string_view name);

struct ListedImage {
  std::string file;
  SplitKind split = SplitKind::train;
  std::string label = {};  ///< the name of its class, or empty

  /// An image of the unlabelled split becomes a training image without a label.
  void assign(SplitKind new_split, std::string_view new_label);
};

struct Listing {
  std::vector<ListedImage> images = {};  ///< sorted by file
  std::vector<std::string> notes = {};
  /// Says why there are no labels, if the layout looks as if it might have some.
  std::string why_unlabelled = {};
  bool has_split_column = false;
};

/// Chooses the test split and numbers the classes. `path` names the data in errors.
Collection to_collection(Listing listing, Wanted wanted, const std::filesystem::path& path,
                         const std::string& test_split);

bool has_image_extension(const std::string& path);

/// Counts the files and rows that are left out, and keeps one example of each kind.
class SkipLog {
 public:
  /// `kind` is a noun, such as "hidden file".
  void add(const std::string& kind, const std::string& path);
  /// Whether the file is an image, judged by its extension, or by its first bytes if it has
  /// no extension. Any other file is added to the log.
  bool admits(const std::string& path);
  /// Unless the log is empty, appends "Left out 3 .gif files (such as a.gif)." and the `advice`.
  void report(std::vector<std::string>& notes, std::string_view advice = "") const;

 private:
  std::map<std::string, std::pair<std::int64_t, std::string>> kinds_;
};

}  // namespace weft::datasets
