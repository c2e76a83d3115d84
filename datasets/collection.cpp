// `discover`: tells which format a path has, and calls the reader for it.
#include <weft/autograd/ops.h>

#include "datasets/formats/readers.h"
#include "io/files.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

namespace fs = std::filesystem;

/// Gives a folder's images the labels from a label file, and its splits if it has any.
Listing relabelled(Listing folder, const Listing& table) {
  const auto identity = [](const std::string& file) {
    std::error_code error;
    return fs::weakly_canonical(fs::absolute(file), error);
  };
  std::map<fs::path, const ListedImage*> rows;
  for (const ListedImage& row : table.images) rows.emplace(identity(row.file), &row);
  auto unmatched = rows;
  for (ListedImage& image : folder.images) {
    const auto row = rows.find(identity(image.file));
    image.label = row == rows.end() ? "" : row->second->label;
    if (row == rows.end()) continue;
    if (table.has_split_column) image.split = row->second->split;
    unmatched.erase(row->first);
  }
  folder.why_unlabelled.clear();
  folder.notes.insert(folder.notes.end(), table.notes.begin(), table.notes.end());
  SkipLog skipped;
  for (const auto& [file, row] : unmatched) skipped.add("outside image", row->file);
  skipped.report(folder.notes);
  return folder;
}

void refuse_options(const LabelOptions& options, const char* data) {
  if (options == LabelOptions()) return;
  fail<InputError>("--labels, its columns and --test-split do not apply to {}; leave them out",
                   data);
}

Collection read_folder(const fs::path& folder, Wanted wanted, const LabelOptions& options) {
  if (!options.file.empty()) {
    const Listing table = read_label_file(options.file, options, folder);
    return to_collection(relabelled(list_folder(folder), table), wanted, folder,
                         options.test_split);
  }
  if (!options.label_column.empty() || !options.split_column.empty())
    fail<InputError>("--label-column and --split-column need a label file; give it as --labels");
  std::optional<Collection> data = read_idx_folder(folder, wanted);
  if (!data) data = read_cifar_folder(folder, wanted);
  if (!data) return to_collection(list_folder(folder), wanted, folder, options.test_split);
  refuse_options(options, "IDX or CIFAR files");
  if (wanted != Wanted::all_images) return *data;
  if (data->test.images.size() == 0) return {{data->train.images}};
  return {{Images(cat({data->train.images.pixels(), data->test.images.pixels()}))}};
}

Collection read_file(const fs::path& path, Wanted wanted, const LabelOptions& options,
                     const RangeChoice& choice) {
  if (!options.file.empty())
    fail<InputError>("--labels is for a folder of images, and the data {} is a file",
                     path.string());
  if (const std::optional<Images> images = read_array_file(path, choice)) {
    refuse_options(options, "an array");
    return {{*images}};
  }
  if (SkipLog().admits(path))
    return to_collection({{{path.string()}}}, Wanted::all_images, path, "");
  const std::string start = io::first_bytes(path, 4);
  const std::string name = io::lowercase(path.filename().string());
  if (name.ends_with(".bin"))
    fail<InputError>("the data {} may be one of CIFAR's files; give their folder", path.string());
  if (start.starts_with("PK\x03\x04") || start.starts_with("\x1F\x8B") || name.ends_with(".tar"))
    fail<InputError>(
        "the data {} is an archive or a workbook; unpack it, or save it as CSV or .npy",
        path.string());
  return to_collection(read_label_file(path, options), wanted, path, options.test_split);
}

Collection read_any(const std::string& name_or_path, Wanted wanted, const LabelOptions& labels,
                    const RangeChoice& choice) {
  if (name_or_path == "fashion-mnist") {
    Collection data = read_folder(fashion_mnist_folder(), wanted, labels);
    if (data.classes.size() == 10)
      data.classes = {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                      "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
    return data;
  }
  std::error_code error;
  const fs::file_status status = fs::status(name_or_path, error);
  if (fs::is_directory(status)) return read_folder(name_or_path, wanted, labels);
  if (fs::is_regular_file(status)) return read_file(name_or_path, wanted, labels, choice);
  fail<InputError>(
      "the data '{}' {}; give fashion-mnist, a folder of images, a CSV file or a .npy file",
      io::printable(name_or_path),
      status.type() == fs::file_type::not_found ? "does not exist"
      : error                                   ? "cannot be read (" + error.message() + ")"
                                                : "is neither a folder nor a regular file");
}

}  // namespace

Collection discover(const std::string& name_or_path, Wanted wanted, const LabelOptions& labels,
                    const RangeChoice& choice) {
  Collection data = read_any(name_or_path, wanted, labels, choice);
  if (data.train.images.range()) return data;
  const bool may_have_own =
      !data.train.images.pixels().defined() && !choice.given && !choice.rounds_to_bytes;
  const std::optional<Range> own =
      may_have_own ? range_of_files(data.train.images, /*is_used=*/!choice.of_encoder)
                   : std::nullopt;
  const std::optional<Range> requested = choice.requested(/*are_bytes=*/!own);
  if (const std::optional<Range> range = requested ? requested : own) {
    for (Part* part : {&data.train, &data.test}) part->images = part->images.with_range(*range);
  }
  return data;
}

Collection discover(const std::string& name_or_path, Wanted wanted, const LabelOptions& labels) {
  return discover(name_or_path, wanted, labels, {});
}

}  // namespace weft::datasets
