#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/datasets/dataset.h>
#include <weft/datasets/idx.h>

#include "autograd/engine/tape.h"
#include "datasets/formats/layouts.h"
#include "io/files.h"
#include "tensor/fail.h"
#include "tensor/kernels/philox.h"

namespace weft::datasets {
namespace {

namespace fs = std::filesystem;

fs::path folder_of(const std::string& name_or_path) {
  std::error_code error;
  if (name_or_path == "fashion-mnist") return fashion_mnist_folder();
  if (fs::is_directory(name_or_path, error)) return name_or_path;
  fail<InputError>("the data '{}' {}; give fashion-mnist, or a folder with IDX files", name_or_path,
                   fs::exists(name_or_path, error) ? "is not a folder" : "does not exist");
}

/// Downloads of MNIST spell the names with "-idx" or ".idx", and come plain or gzipped.
std::optional<fs::path> look_for(const fs::path& folder, const std::string& stem, int ndim) {
  for (const char* joint : {"-", "."}) {
    for (const char* ending : {"", ".gz"}) {
      const fs::path path = folder / fmt::format("{}{}idx{}-ubyte{}", stem, joint, ndim, ending);
      if (io::is_file(path)) return path;
    }
  }
  return std::nullopt;
}

fs::path find_file(const fs::path& folder, const std::string& stem, int ndim) {
  if (const std::optional<fs::path> path = look_for(folder, stem, ndim)) return *path;
  fail<InputError>("{}-idx{}-ubyte is missing; put it there, plain or as .gz{}",
                   (folder / stem).string(), ndim,
                   stem == "train-images" ? "" : ", or train without evaluation (--no-eval)");
}

Tensor read_images(const fs::path& path) {
  const Tensor images = read_idx(path);
  const Shape& shape = images.shape();
  if (shape.size() != 3 || images.size() == 0) {
    fail<InputError>("{} has shape {}; give a file of images, [count, height, width]",
                     path.string(), shape);
  }
  return reshape(images, {shape[0], 1, shape[1], shape[2]});
}

Split read_split(const fs::path& folder, const std::string& name) {
  const Tensor images = read_images(find_file(folder, name + "-images", 3));
  const fs::path path = find_file(folder, name + "-labels", 1);
  const Tensor labels = read_idx(path);
  if (labels.shape() != Shape{images.shape()[0]}) {
    fail<InputError>("{} has shape {}; give a file with one label for each of the {} images",
                     path.string(), labels.shape(), images.shape()[0]);
  }
  return {images, labels.to(DType::i64)};
}

void check_same_size(const fs::path& folder, const Shape& train, const Shape& test) {
  if (train[2] == test[2] && train[3] == test[3]) return;
  fail<InputError>(
      "{} has images of {} by {}; give test images of the training images' size, {} by {}",
      find_file(folder, "t10k-images", 3).string(), test[2], test[3], train[2], train[3]);
}

}  // namespace

fs::path fashion_mnist_folder() {
  const char* root = std::getenv("WEFT_DATASETS");
  fs::path folder =
      fs::path(root != nullptr && *root != '\0' ? root : "/usr/share/datasets") / "fashion-mnist";
  if (std::error_code error; fs::is_directory(folder, error)) return folder;
  fail<InputError>(
      "{} is missing; run `apt-get install dataset-fashion-mnist`, or give the path "
      "of a folder with the four IDX files",
      folder.string());
}

Dataset load(const std::string& name_or_path, LoadOptions options) {
  const fs::path folder = folder_of(name_or_path);
  if (options.images_only) return {{read_images(find_file(folder, "train-images", 3)), {}}, {}};
  Dataset data{read_split(folder, "train"), read_split(folder, "t10k")};
  check_same_size(folder, data.train.images.shape(), data.test.images.shape());
  return data;
}

std::optional<Collection> idx_collection(const fs::path& folder, Wanted wanted) {
  if (!look_for(folder, "train-images", 3)) return std::nullopt;
  const bool has_labels = wanted == Wanted::labelled && (look_for(folder, "train-labels", 1) ||
                                                         look_for(folder, "t10k-labels", 1));
  const auto part = [&](const std::string& name) {
    if (!has_labels) return Part{Images(read_images(find_file(folder, name + "-images", 3)))};
    const auto [images, labels] = read_split(folder, name);
    return Part{Images(images), labels};
  };
  Collection data{part("train")};
  if (wanted != Wanted::training_images &&
      (look_for(folder, "t10k-images", 3) || (has_labels && look_for(folder, "t10k-labels", 1)))) {
    data.test = part("t10k");
    check_same_size(folder, data.train.images.pixels().shape(), data.test.images.pixels().shape());
  }
  for (const Tensor& labels : {data.train.labels, data.test.labels}) {
    const std::int64_t last = labels.defined() ? max(labels).item<std::int64_t>() : -1;
    while (std::ssize(data.classes) <= last)
      data.classes.push_back(std::to_string(data.classes.size()));
  }
  return data;
}

Tensor shuffled(std::int64_t count, std::uint64_t seed, std::int64_t epoch) {
  if (count < 0) fail("shuffled: the count must not be negative, got {}", count);
  const RandomKey key = RandomKey(seed, Purpose::shuffling)[epoch];
  Tensor result = arange(count);
  auto* order = array_of(result).data<std::int64_t>();
  // Fisher and Yates. std::shuffle would differ from one standard library to the next.
  for (std::int64_t i = count - 1; i > 0; --i)
    std::swap(order[i], order[key.bits(i).low % (i + 1)]);
  return result;
}

}  // namespace weft::datasets
