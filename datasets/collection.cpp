#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/datasets/idx.h>
#include <weft/io/npy.h>

#include <set>

#include "datasets/layouts.h"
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
void choose_test_images(Listing& listing) {
  const auto has_labels = [&](Role role) {
    for (std::size_t i = 0; i < listing.files.size(); ++i) {
      if (listing.roles[i] == role && listing.labels[i] >= 0) return true;
    }
    return false;
  };
  const Role chosen = has_labels(Role::test)         ? Role::test
                      : has_labels(Role::validation) ? Role::validation
                                                     : Role::train;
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

Collection collect(Listing listing, Wanted wanted, const fs::path& path) {
  if (listing.files.empty()) {
    fail<InputError>("the data {} has no JPEG or PNG file, and no IDX or CIFAR files. {}",
                     io::printable(path.string()),
                     listing.notes.empty() ? "Give a folder with images" : listing.notes.front());
  }
  if (wanted == Wanted::all_images)
    return {{Images(std::move(listing.files))}, {}, {}, listing.notes};
  if (std::ranges::count(listing.roles, Role::train) == 0)
    std::ranges::fill(listing.roles, Role::train);
  choose_test_images(listing);
  if (wanted == Wanted::training_images)
    return {take_part(listing, Role::train, false), {}, {}, listing.notes};

  if (!listing.why_unlabelled.empty()) listing.notes.push_back(listing.why_unlabelled);
  std::vector<std::string> classes = number_classes(listing);
  Collection data{take_part(listing, Role::train, true), take_part(listing, Role::test, true),
                  std::move(classes), listing.notes};
  note_unseen_classes(data);
  return data;
}

Collection in_folder(const fs::path& folder, Wanted wanted) {
  std::optional<Collection> data = idx_collection(folder, wanted);
  if (!data) data = cifar_collection(folder, wanted);
  if (!data) return collect(list_folder(folder), wanted, folder);
  if (wanted != Wanted::all_images) return *data;
  if (data->test.images.size() == 0) return {{data->train.images}};
  return {{Images(cat({data->train.images.pixels(), data->test.images.pixels()}))}};
}

Collection in_file(const fs::path& path, Wanted wanted) {
  using namespace std::string_view_literals;
  const std::string start = io::first_bytes(path, 8);
  const std::string name = io::lowercase(path.filename().string());
  if (start.starts_with("\x93NUMPY") || name.ends_with(".npy"))
    return {{images_in_array(io::load_npy(path), path)}};
  if (start.starts_with("\0\0\x08"sv) || name.find("-ubyte") != std::string::npos)
    return {{images_in_array(read_idx(path), path)}};
  if (LeftOut().admits(path)) return {{Images(std::vector{path.string()})}};
  if (name.ends_with(".bin"))
    fail<InputError>("the data {} may be one of CIFAR's files; give their folder", path.string());
  if (start.starts_with("PK\x03\x04") || start.starts_with("\x1F\x8B") || name.ends_with(".tar"))
    fail<InputError>(
        "the data {} is an archive or a workbook; unpack it, or save it as CSV or .npy",
        path.string());
  return collect(read_label_file(path), wanted, path);
}

}  // namespace

Collection discover(const std::string& name_or_path, Wanted wanted) {
  if (name_or_path == "fashion-mnist") {
    Collection data = in_folder(fashion_mnist_folder(), wanted);
    if (data.classes.size() == 10)
      data.classes = {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                      "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
    return data;
  }
  std::error_code error;
  const fs::file_status status = fs::status(name_or_path, error);
  if (fs::is_directory(status)) return in_folder(name_or_path, wanted);
  if (fs::is_regular_file(status)) return in_file(name_or_path, wanted);
  fail<InputError>(
      "the data '{}' {}; give fashion-mnist, a folder of images, a CSV file or a .npy file",
      io::printable(name_or_path),
      status.type() == fs::file_type::not_found ? "does not exist"
      : error                                   ? "cannot be read (" + error.message() + ")"
                                                : "is neither a folder nor a regular file");
}

}  // namespace weft::datasets
