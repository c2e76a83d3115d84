// The readers behind `discover`, one for each way to lay out a data set.
#pragma once

#include <map>
#include <optional>

#include "datasets/image/value_range.h"

namespace weft::datasets {

enum class Role : std::uint8_t { train, unlabelled, test, validation, unused };

/// That of a folder or a cell named "train", "Test", "val" and so on.
std::optional<Role> role_named(std::string_view name);

/// Image files, as a folder or a label file lists them.
struct Listing {
  std::vector<std::string> files = {};  ///< sorted
  std::vector<Role> roles = {};
  /// Each file's place among `classes`, or -1.
  std::vector<std::int32_t> labels = {};
  std::map<std::string, std::int32_t, std::less<>> classes = {};
  std::vector<std::string> notes = {};
  /// Why it has no labels, if the layout looks as if it might.
  std::string why_unlabelled = {};
  /// Whether a label file has a column of splits.
  bool names_splits = false;

  /// For the next file. An empty class is none, and unlabelled images are training images.
  void place(Role role, std::string_view class_name);
};

/// Counts what is left out, and keeps a name of each kind.
class LeftOut {
 public:
  /// `kind` is a noun, such as "hidden file".
  void add(const std::string& kind, const std::string& path);
  /// Whether the file is a JPEG or a PNG, by its name's ending, or if it has none by its first
  /// bytes. If not, it is added.
  bool admits(const std::string& path);
  static bool has_image_ending(const std::string& path);
  /// "Left out 3 .gif files (such as a.gif) and ...", or nothing.
  std::vector<std::string> notes() const;

 private:
  std::map<std::string, std::pair<std::int64_t, std::string>> kinds_;
};

/// Where the paths from `first` to `last`, which are sorted, leave the last folder that they share.
std::size_t end_of_shared_folders(std::string_view first, std::string_view last);

Listing list_folder(const std::filesystem::path& folder);
/// Its cells name files in `images`, if that is not empty, or else from its own folder.
Listing read_label_file(const std::filesystem::path& path, const LabelOptions& options,
                        const std::filesystem::path& images = {});

// These hold all their pixels in memory. Each gives nothing for a folder without its files.
std::optional<Collection> idx_collection(const std::filesystem::path& folder, Wanted wanted);
std::optional<Collection> cifar_collection(const std::filesystem::path& folder, Wanted wanted);
/// From a .npy or an IDX file's array.
Images images_in_array(const Tensor& array, const std::filesystem::path& path,
                       const RangeChoice& choice);

/// What `weft train --preview` writes, which is no part of a data set.
constexpr const char* preview_file = "weft-preview.png";

/// Where Debian's package puts it.
std::filesystem::path fashion_mnist_folder();

}  // namespace weft::datasets
