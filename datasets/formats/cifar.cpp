// The binary versions of CIFAR-10 and CIFAR-100. A record holds a label, or a coarse and a fine
// one, and then the red, green and blue planes of 32 × 32 pixels.
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>

#include <fstream>
#include <iomanip>

#include "autograd/engine/tape.h"
#include "datasets/formats/readers.h"
#include "io/files.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

namespace fs = std::filesystem;
using io::is_file;

struct Variant {
  const char* folder;  // the one that its archive unpacks to
  std::vector<const char*> train;
  const char* test;
  const char* names;
  std::int64_t label_bytes;
  std::int64_t classes;
};

/// Returns u8 [records, bytes of a record].
Tensor read_records(const Variant& cifar, const fs::path& path) try {
  const std::int64_t record = cifar.label_bytes + 3072;
  const std::string bytes = io::read_bytes(path, std::int64_t{1} << 32);
  const std::int64_t count = std::ssize(bytes) / record;
  if (count == 0 || count * record != std::ssize(bytes))
    fail<InputError>("its {} bytes are not a whole number of {}-byte records; get a complete copy",
                     bytes.size(), record);
  Tensor records = from_bytes(std::as_bytes(std::span(bytes)), {count, record}, DType::u8);
  const auto last = max(select(records, 1, cifar.label_bytes - 1)).item<std::int64_t>();
  if (last >= cifar.classes)
    fail<InputError>("it has the label {}, and there are {} classes; get an undamaged copy", last,
                     cifar.classes);
  return records;
} catch (const InputError& error) {
  fail<InputError>("cannot read {}: {}", path.string(), error.what());
}

Part to_part(const Variant& cifar, const Tensor& records) {
  const Tensor pixels = slice(records, 1, cifar.label_bytes, records.shape()[1]);
  return {Images(reshape(constant(array_of(pixels).contiguous()), {records.shape()[0], 3, 32, 32})),
          select(records, 1, cifar.label_bytes - 1).to(DType::i64)};
}

/// A class that the file of names lacks is named by its number.
std::vector<std::string> class_names(const Variant& cifar, const fs::path& folder) {
  std::vector<std::string> names;
  std::ifstream file(folder / cifar.names);
  for (std::int64_t label = 0; label < cifar.classes; ++label) {
    if (!(file >> std::setw(256) >> names.emplace_back())) names.back() = std::to_string(label);
  }
  return names;
}

Collection read_all(const Variant& cifar, const fs::path& folder, Wanted wanted) {
  Collection data{};
  std::vector<Tensor> batches;
  for (const char* name : cifar.train) {
    if (is_file(folder / name)) {
      batches.push_back(read_records(cifar, folder / name));
    } else {
      data.notes.push_back(fmt::format("{} is missing, so there are fewer training images.",
                                       (folder / name).string()));
    }
  }
  data.train = to_part(cifar, cat(batches));
  if (wanted == Wanted::training_images) return {{data.train.images}, {}, {}, data.notes};
  if (is_file(folder / cifar.test))
    data.test = to_part(cifar, read_records(cifar, folder / cifar.test));
  data.classes = class_names(cifar, folder);
  return data;
}

}  // namespace

std::optional<Collection> read_cifar_folder(const fs::path& folder, Wanted wanted) {
  const std::vector batches{"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin",
                            "data_batch_4.bin", "data_batch_5.bin"};
  const Variant ten{"cifar-10-batches-bin", batches, "test_batch.bin", "batches.meta.txt", 1, 10};
  const Variant hundred{
      "cifar-100-binary", {"train.bin"}, "test.bin", "fine_label_names.txt", 2, 100};
  for (const Variant& cifar : {ten, hundred}) {
    for (const fs::path& candidate : {folder, folder / cifar.folder}) {
      if (is_file(candidate / cifar.train.front())) return read_all(cifar, candidate, wanted);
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
