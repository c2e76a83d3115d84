// MNIST's IDX files, and folders of them. A file holds two zero bytes, an element type, the number
// of dimensions, each size as a big-endian 32-bit number, and then the elements.
#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/datasets/idx.h>
#include <zlib.h>

#include <cstring>

#include "datasets/formats/readers.h"
#include "io/files.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::datasets {
namespace {

namespace fs = std::filesystem;

/// Reads a file that is plain or gzipped.
class GzipReader {
 public:
  explicit GzipReader(const fs::path& path) : file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) fail("{}", std::strerror(errno));
    gzbuffer(file_.get(), 1 << 17);
    std::error_code error;
    likely_bytes_ =
        8 * static_cast<std::int64_t>(std::min<std::uintmax_t>(file_size(path, error), 1 << 25));
  }

  /// Reads up to `count` bytes. Memory grows only as data arrives, whatever the header claims.
  std::vector<std::uint8_t> read(std::int64_t count) {
    constexpr std::int64_t chunk = 1 << 20;
    std::vector<std::uint8_t> bytes;
    bytes.reserve(std::min(count, likely_bytes_));
    while (std::ssize(bytes) < count) {
      const std::int64_t held = std::ssize(bytes);
      bytes.resize(std::min(count, held + chunk));
      const int got = gzread(file_.get(), &bytes[held], static_cast<unsigned>(bytes.size() - held));
      bytes.resize(held + std::max(got, 0));
      if (got <= 0) break;
    }
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_ERRNO) fail("{}", std::strerror(errno));
    if (status == Z_BUF_ERROR) fail("it is cut off in its compressed data; get a complete copy");
    if (status != Z_OK) fail("its compressed data is damaged; get an undamaged copy");
    return bytes;
  }

 private:
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_;
  std::int64_t likely_bytes_;
};

Tensor parse(GzipReader file) {
  const std::vector<std::uint8_t> magic = file.read(4);
  if (magic.size() < 4 || magic[0] != 0 || magic[1] != 0 || magic[3] == 0 || magic[3] > 8) {
    fail("it is not an IDX file; give one in MNIST's format");
  }
  if (magic[2] != 0x08)
    fail("its elements have IDX type {:#04x}; give unsigned bytes (0x08)", magic[2]);

  Shape shape;
  while (shape.size() < magic[3]) {
    const std::vector<std::uint8_t> size = file.read(4);
    if (size.size() < 4) fail("it is cut off in its header; get a complete copy");
    shape.push_back(std::int64_t{size[0]} << 24 | size[1] << 16 | size[2] << 8 | size[3]);
  }
  const std::vector<std::uint8_t> elements = file.read(shape.elements());
  if (std::ssize(elements) < shape.elements()) {
    fail("it is cut off, with {} of the {} bytes that its shape {} needs; get a complete copy",
         elements.size(), shape.elements(), shape);
  }
  // Reading on to the end also has zlib verify its checksum.
  if (!file.read(1).empty())
    fail("it holds more than its shape {} says; get an undamaged copy", shape);
  return tensor(elements, shape);
}

/// Downloads of MNIST spell the names with "-idx" or ".idx", and are plain or gzipped.
std::optional<fs::path> find_file(const fs::path& folder, const std::string& stem, int ndim) {
  for (const char* separator : {"-", "."}) {
    for (const char* extension : {"", ".gz"}) {
      fs::path path = folder / fmt::format("{}{}idx{}-ubyte{}", stem, separator, ndim, extension);
      if (io::is_file(path)) return path;
    }
  }
  return std::nullopt;
}

fs::path require_file(const fs::path& folder, const std::string& stem, int ndim) {
  if (const std::optional<fs::path> path = find_file(folder, stem, ndim)) return *path;
  fail<InputError>("{}-idx{}-ubyte is missing; put it there, plain or as .gz{}",
                   (folder / stem).string(), ndim,
                   stem == "train-images" ? "" : ", or train without evaluation (--no-eval)");
}

/// `split` is "train" or "t10k".
Part read_split(const fs::path& folder, const std::string& split, bool with_labels) {
  const fs::path images_file = require_file(folder, split + "-images", 3);
  const Tensor pixels = read_idx(images_file);
  if (pixels.ndim() != 3 || pixels.size() == 0) {
    fail<InputError>("{} has shape {}; give a file of images, [count, height, width]",
                     images_file.string(), pixels.shape());
  }
  const Images images(
      reshape(pixels, {pixels.shape()[0], 1, pixels.shape()[1], pixels.shape()[2]}));
  if (!with_labels) return {images};
  const fs::path labels_file = require_file(folder, split + "-labels", 1);
  const Tensor labels = read_idx(labels_file);
  if (labels.shape() != Shape{images.size()}) {
    fail<InputError>("{} has shape {}; give a file with one label for each of the {} images",
                     labels_file.string(), labels.shape(), images.size());
  }
  return {images, labels.to(DType::i64)};
}

}  // namespace

Tensor read_idx(const fs::path& path) try {
  return parse(GzipReader(path));
} catch (const Error& error) {
  fail<InputError>("cannot read {}: {}", path.string(), error.what());
}

bool is_idx_file(const fs::path& path) {
  return io::first_bytes(path, 3) == std::string{0, 0, 0x08} ||
         io::lowercase(path.filename().string()).find("-ubyte") != std::string::npos;
}

std::optional<Collection> read_idx_folder(const fs::path& folder, Wanted wanted,
                                          bool requires_all) {
  const auto expects = [&](const char* stem, int ndim) {
    return requires_all || find_file(folder, stem, ndim);
  };
  if (!expects("train-images", 3)) return std::nullopt;
  const bool with_labels =
      wanted == Wanted::labelled && (expects("train-labels", 1) || expects("t10k-labels", 1));
  Collection data{read_split(folder, "train", with_labels)};
  if (wanted != Wanted::training_images &&
      (expects("t10k-images", 3) || (with_labels && expects("t10k-labels", 1)))) {
    data.test = read_split(folder, "t10k", with_labels);
    const Shape train = data.train.images.pixels().shape();
    const Shape test = data.test.images.pixels().shape();
    if (train[2] != test[2] || train[3] != test[3])
      fail<InputError>(
          "{} has images of {} by {}; give test images of the training images' size, {} by {}",
          require_file(folder, "t10k-images", 3).string(), test[2], test[3], train[2], train[3]);
  }
  for (const Tensor& labels : {data.train.labels, data.test.labels}) {
    const std::int64_t last = labels.defined() ? max(labels).item<std::int64_t>() : -1;
    while (std::ssize(data.classes) <= last)
      data.classes.push_back(std::to_string(data.classes.size()));
  }
  return data;
}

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

}  // namespace weft::datasets
