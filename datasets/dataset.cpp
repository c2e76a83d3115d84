#include <weft/autograd/factories.h>
#include <weft/datasets/dataset.h>

#include "autograd/engine/tape.h"
#include "datasets/formats/readers.h"
#include "tensor/fail.h"
#include "tensor/kernels/philox.h"

namespace weft::datasets {

Dataset load(const std::string& name_or_path, LoadOptions options) {
  namespace fs = std::filesystem;
  const auto folder =
      name_or_path == "fashion-mnist" ? fashion_mnist_folder() : fs::path(name_or_path);
  if (std::error_code error; !fs::is_directory(folder, error))
    fail<InputError>("the data '{}' {}; give fashion-mnist, or a folder with IDX files",
                     name_or_path,
                     fs::exists(folder, error) ? "is not a folder" : "does not exist");
  const Wanted wanted = options.images_only ? Wanted::training_images : Wanted::labelled;
  const Collection data = *read_idx_folder(folder, wanted, /*requires_all=*/true);
  return {{data.train.images.pixels(), data.train.labels},
          {data.test.images.pixels(), data.test.labels}};
}

Tensor shuffled(std::int64_t count, std::uint64_t seed, std::int64_t epoch) {
  if (count < 0) fail("shuffled: the count must not be negative, got {}", count);
  const RandomKey key = RandomKey(seed, Purpose::shuffling)[epoch];
  Tensor result = arange(count);
  auto* order = array_of(result).data<std::int64_t>();
  // This is a Fisher-Yates shuffle. std::shuffle differs between standard libraries.
  for (std::int64_t i = count - 1; i > 0; --i)
    std::swap(order[i], order[key.bits(i).low % (i + 1)]);
  return result;
}

}  // namespace weft::datasets
