// The binary versions of CIFAR-10 and CIFAR-100. A record is a label, or a coarse and a fine one,
// and then the red, green and blue planes of 32 × 32 pixels.
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>

#include <fstream>
#include <iomanip>

#include "autograd/engine/tape.h"
#include "datasets/formats/layouts.h"
#include "io/files.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

namespace fs = std::filesystem;
using io::is_file;

struct Cifar {
  const char* folder;  // that its archive unpacks to
  std::vector<const char*> train;
  const char* test;
  const char* names;
  std::int64_t label_bytes;
  std::int64_t classes;
};

Part read_batch(const Cifar& cifar, const fs::path& path) try {
  const std::int64_t record = cifar.label_bytes + 3072;
  const std::string bytes = io::read_bytes(path, std::int64_t{1} << 32);
  const std::int64_t count = std::ssize(bytes) / record;
  if (count == 0 || count * record != std::ssize(bytes))
    fail<InputError>("its {} bytes are no whole number of records of {}; get a whole copy",
                     bytes.size(), record);
  const Tensor records = from_bytes(std::as_bytes(std::span(bytes)), {count, record}, DType::u8);
  const Tensor labels = select(records, 1, cifar.label_bytes - 1).to(DType::i64);
  if (const auto last = max(labels).item<std::int64_t>(); last >= cifar.classes)
    fail<InputError>("it has the label {}, and there are {} classes; get a sound copy", last,
                     cifar.classes);
  return {Images(reshape(slice(records, 1, cifar.label_bytes, record), {count, 3, 32, 32})),
          labels};
} catch (const InputError& error) {
  fail<InputError>("cannot read {}: {}", path.string(), error.what());
}

Part joined(const std::vector<Part>& parts) {
  std::vector<Tensor> pixels;
  std::vector<Tensor> labels;
  for (const Part& part : parts) {
    pixels.push_back(part.images.pixels());
    labels.push_back(part.labels);
  }
  return {Images(constant(array_of(cat(pixels)).contiguous())), cat(labels)};
}

/// Without their file, classes go by number.
std::vector<std::string> class_names(const Cifar& cifar, const fs::path& folder) {
  std::vector<std::string> names;
  std::ifstream file(folder / cifar.names);
  for (std::int64_t label = 0; label < cifar.classes; ++label) {
    if (!(file >> std::setw(256) >> names.emplace_back())) names.back() = std::to_string(label);
  }
  return names;
}

Collection read_all(const Cifar& cifar, const fs::path& folder, Wanted wanted) {
  Collection data{};
  std::vector<Part> batches;
  for (const char* name : cifar.train) {
    if (is_file(folder / name)) {
      batches.push_back(read_batch(cifar, folder / name));
    } else {
      data.notes.push_back(fmt::format("{} is missing, so there are fewer training images.",
                                       (folder / name).string()));
    }
  }
  data.train = joined(batches);
  if (wanted == Wanted::training_images) return {{data.train.images}, {}, {}, data.notes};
  if (is_file(folder / cifar.test)) data.test = joined({read_batch(cifar, folder / cifar.test)});
  data.classes = class_names(cifar, folder);
  return data;
}

}  // namespace

std::optional<Collection> cifar_collection(const fs::path& folder, Wanted wanted) {
  const Cifar ten{"cifar-10-batches-bin",
                  {"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin",
                   "data_batch_5.bin"},
                  "test_batch.bin",
                  "batches.meta.txt",
                  1,
                  10};
  const Cifar hundred{
      "cifar-100-binary", {"train.bin"}, "test.bin", "fine_label_names.txt", 2, 100};
  for (const Cifar& cifar : {ten, hundred}) {
    for (const fs::path& place : {folder, folder / cifar.folder}) {
      if (is_file(place / cifar.train.front())) return read_all(cifar, place, wanted);
    }
  }
  for (const char* pickle :
       {"data_batch_1", "cifar-10-batches-py/data_batch_1", "cifar-100-python/train"}) {
    if (is_file(folder / pickle))
      fail<InputError>("{} is CIFAR's version for Python; get its binary version",
                       (folder / pickle).string());
  }
  return std::nullopt;
}

}  // namespace weft::datasets
