#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/datasets/idx.h>
#include <weft/io/npy.h>

#include <set>

#include "datasets/formats/layouts.h"
#include "io/files.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

namespace fs = std::filesystem;

/// Numbers the classes by their names, so that a class which one split lacks shifts no other.
std::vector<std::string> number_classes(Listing& listing) {
  std::vector<std::string> names;
  std::set<std::int32_t> used;
  for (std::size_t i = 0; i < listing.files.size(); ++i) {
    if (listing.roles[i] == Role::train || listing.roles[i] == Role::test)
      used.insert(listing.labels[i]);
  }
  for (const auto& [name, label] : listing.classes) {
    if (used.contains(label)) names.push_back(name);
  }
  std::ranges::stable_sort(names, {}, io::lowercase);
  std::vector<std::int32_t> numbers(listing.classes.size());
  for (std::size_t i = 0; i < names.size(); ++i)
    numbers[listing.classes.at(names[i])] = static_cast<std::int32_t>(i);
  for (std::int32_t& label : listing.labels) label = label < 0 ? label : numbers[label];

  const auto twin = std::ranges::adjacent_find(names, {}, io::lowercase);
  if (twin != names.end()) {
    listing.notes.push_back(
        fmt::format("The classes '{}' and '{}' differ only in letter case, and count as two.",
                    io::excerpt(twin[0]), io::excerpt(twin[1])));
  }
  for (const std::string& name : names) {
    if (std::set<std::string>{"-1", "na", "n/a", "nan", "null"}.contains(io::lowercase(name)))
      listing.notes.push_back(
          fmt::format("'{}' counts as a class; for no label, leave the cell empty.", name));
  }
  return names;
}

/// The test images are those so named, unless only the validation images have labels.
void choose_test_images(Listing& listing, const std::string& asked) {
  const auto has_labels = [&](Role role) {
    for (std::size_t i = 0; i < listing.files.size(); ++i) {
      if (listing.roles[i] == role && listing.labels[i] >= 0) return true;
    }
    return false;
  };
  const Role usual = has_labels(Role::test)         ? Role::test
                     : has_labels(Role::validation) ? Role::validation
                                                    : Role::train;
  const Role chosen = role_named(asked).value_or(usual);
  if (!asked.empty() && (!role_named(asked) || chosen == Role::train || !has_labels(chosen)))
    fail<InputError>("--test-split is '{}', but the data has no such split with labels to score",
                     asked);
  LeftOut others;
  for (std::size_t i = 0; i < listing.files.size(); ++i) {
    Role& role = listing.roles[i];
    if (role == Role::train) continue;
    if (role != chosen)
      others.add(role == Role::unused ? "stray image" : "unused split's image", listing.files[i]);
    role = role == chosen ? Role::test : Role::unused;
  }
  for (std::string& note : others.notes()) listing.notes.push_back(std::move(note));
}

Part take_part(Listing& listing, Role role, bool with_labels) {
  std::vector<std::string> files;
  std::vector<std::int64_t> labels;
  files.reserve(std::ranges::count(listing.roles, role));
  for (std::size_t i = 0; i < listing.files.size(); ++i) {
    if (listing.roles[i] != role) continue;
    files.push_back(std::move(listing.files[i]));
    if (with_labels) labels.push_back(listing.labels[i]);
  }
  const bool has_label = std::ranges::any_of(labels, [](std::int64_t label) { return label >= 0; });
  return {Images(std::move(files)), has_label ? tensor(labels) : Tensor()};
}

void note_unseen_classes(Collection& data) {
  if (!data.train.labels.defined() || !data.test.labels.defined()) return;
  const auto seen = data.train.labels.to_vector<std::int64_t>();
  const auto tested = data.test.labels.to_vector<std::int64_t>();
  std::set<std::int64_t> unseen(tested.begin(), tested.end());
  unseen.erase(-1);
  for (const std::int64_t label : seen) unseen.erase(label);
  if (unseen.empty()) return;
  data.notes.push_back(fmt::format(
      "The test images have {} with no training image, such as '{}'; those count as wrong.",
      io::counted(std::ssize(unseen), "class"), io::excerpt(data.classes[*unseen.begin()])));
}

/// The folder's images, with the table's labels, and its splits if it has any.
Listing relabelled(const Listing& folder, Listing table) {
  const auto identity = [](const std::string& file) {
    std::error_code error;
    return fs::weakly_canonical(fs::absolute(file), error);
  };
  std::map<fs::path, std::size_t> rows;
  for (std::size_t row = 0; row < table.files.size(); ++row)
    rows.emplace(identity(table.files[row]), row);
  Listing listing = folder;
  listing.classes = std::move(table.classes);
  listing.why_unlabelled.clear();
  std::set<std::size_t> used;
  for (std::size_t i = 0; i < listing.files.size(); ++i) {
    const auto row = rows.find(identity(listing.files[i]));
    listing.labels[i] = row == rows.end() ? -1 : table.labels[row->second];
    if (row == rows.end()) continue;
    if (table.names_splits) listing.roles[i] = table.roles[row->second];
    used.insert(row->second);
  }
  LeftOut outside;
  for (const auto& [file, row] : rows) {
    if (!used.contains(row)) outside.add("outside image", table.files[row]);
  }
  for (const auto& notes : {table.notes, outside.notes()})
    listing.notes.insert(listing.notes.end(), notes.begin(), notes.end());
  return listing;
}

Collection collect(Listing listing, Wanted wanted, const fs::path& path,
                   const LabelOptions& options) {
  if (listing.files.empty()) {
    fail<InputError>("the data {} has no JPEG or PNG file, and no IDX or CIFAR files. {}",
                     io::printable(path.string()),
                     listing.notes.empty() ? "Give a folder with images" : listing.notes.front());
  }
  if (wanted == Wanted::all_images)
    return {{Images(std::move(listing.files))}, {}, {}, listing.notes};
  if (std::ranges::count(listing.roles, Role::train) == 0)
    fail<InputError>("the data {} has only validation and test images, and none to train on",
                     io::printable(path.string()));
  choose_test_images(listing, options.test_split);
  if (wanted == Wanted::training_images)
    return {take_part(listing, Role::train, false), {}, {}, listing.notes};

  if (!listing.why_unlabelled.empty()) listing.notes.push_back(listing.why_unlabelled);
  std::vector<std::string> classes = number_classes(listing);
  Collection data{take_part(listing, Role::train, true), take_part(listing, Role::test, true),
                  std::move(classes), listing.notes};
  note_unseen_classes(data);
  return data;
}

void refuse_options(const LabelOptions& options, const char* data) {
  if (options == LabelOptions()) return;
  fail<InputError>("--labels, its columns and --test-split do not apply to {}; leave them out",
                   data);
}

Collection in_folder(const fs::path& folder, Wanted wanted, const LabelOptions& options) {
  if (!options.file.empty()) {
    return collect(relabelled(list_folder(folder), read_label_file(options.file, options, folder)),
                   wanted, folder, options);
  }
  if (!options.label_column.empty() || !options.split_column.empty())
    fail<InputError>("--label-column and --split-column need a label file; give it as --labels");
  std::optional<Collection> data = idx_collection(folder, wanted);
  if (!data) data = cifar_collection(folder, wanted);
  if (!data) return collect(list_folder(folder), wanted, folder, options);
  refuse_options(options, "IDX or CIFAR files");
  if (wanted != Wanted::all_images) return *data;
  if (data->test.images.size() == 0) return {{data->train.images}};
  return {{Images(cat({data->train.images.pixels(), data->test.images.pixels()}))}};
}

Collection in_file(const fs::path& path, Wanted wanted, const LabelOptions& options,
                   const RangeChoice& choice) {
  using namespace std::string_view_literals;
  const std::string start = io::first_bytes(path, 8);
  const std::string name = io::lowercase(path.filename().string());
  if (!options.file.empty())
    fail<InputError>("--labels is for a folder of images, and the data {} is a file",
                     path.string());
  const bool is_npy = start.starts_with("\x93NUMPY") || name.ends_with(".npy");
  if (is_npy || start.starts_with("\0\0\x08"sv) || name.find("-ubyte") != std::string::npos) {
    refuse_options(options, "an array");
    return {{images_in_array(is_npy ? io::load_npy(path) : read_idx(path), path, choice)}};
  }
  if (LeftOut().admits(path)) return {{Images(std::vector{path.string()})}};
  if (name.ends_with(".bin"))
    fail<InputError>("the data {} may be one of CIFAR's files; give their folder", path.string());
  if (start.starts_with("PK\x03\x04") || start.starts_with("\x1F\x8B") || name.ends_with(".tar"))
    fail<InputError>(
        "the data {} is an archive or a workbook; unpack it, or save it as CSV or .npy",
        path.string());
  return collect(read_label_file(path, options), wanted, path, options);
}

Collection located(const std::string& name_or_path, Wanted wanted, const LabelOptions& labels,
                   const RangeChoice& choice) {
  if (name_or_path == "fashion-mnist") {
    Collection data = in_folder(fashion_mnist_folder(), wanted, labels);
    if (data.classes.size() == 10)
      data.classes = {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                      "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
    return data;
  }
  std::error_code error;
  const fs::file_status status = fs::status(name_or_path, error);
  if (fs::is_directory(status)) return in_folder(name_or_path, wanted, labels);
  if (fs::is_regular_file(status)) return in_file(name_or_path, wanted, labels, choice);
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
  Collection data = located(name_or_path, wanted, labels, choice);
  if (data.train.images.range()) return data;
  const bool has_own =
      !data.train.images.pixels().defined() && !choice.given && !choice.rounds_to_bytes;
  const std::optional<Range> own = has_own ? range_of_files(data.train.images) : std::nullopt;
  const std::optional<Range> asked = choice.asked_for(/*are_bytes=*/!own);
  if (const std::optional<Range> range = asked ? asked : own) {
    for (Part* part : {&data.train, &data.test}) part->images = part->images.with_range(*range);
  }
  return data;
}

Collection discover(const std::string& name_or_path, Wanted wanted, const LabelOptions& labels) {
  return discover(name_or_path, wanted, labels, {});
}

}  // namespace weft::datasets
