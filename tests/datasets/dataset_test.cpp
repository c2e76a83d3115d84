#include <zlib.h>

#include "tests/support/support.h"

namespace weft::test {
namespace {

void write_gzipped(const std::string& path, const std::string& bytes) {
  gzFile file = gzopen(path.c_str(), "wb");
  gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
  REQUIRE(gzclose(file) == Z_OK);
}

}  // namespace

TEST_CASE("Fashion-MNIST has its published sizes, labels and statistics") {
  const datasets::Dataset data = datasets::load("fashion-mnist");
  CHECK(data.train.images.shape() == Shape{60'000, 1, 28, 28});
  CHECK(data.test.images.shape() == Shape{10'000, 1, 28, 28});
  CHECK(sum(data.train.labels).item<int>() == 6000 * 45);  // 6,000 of each of ten classes
  const datasets::PixelStatistics statistics = datasets::pixel_statistics(data.train.images);
  CHECK(statistics.mean == Values{0.2860});
  CHECK(statistics.deviation == Values{0.3530});
}

TEST_CASE("an IDX file is read plain or gzipped, and refused wherever it is truncated") {
  const TemporaryFolder folder;
  const Tensor x = reshape(arange(24), {2, 3, 4}).to(DType::u8);
  write_file(folder / "plain", idx_bytes(x));
  write_gzipped(folder / "gzipped", idx_bytes(x));
  for (const char* name : {"plain", "gzipped"}) {
    CHECK(gap(datasets::read_idx(folder / name), x) == 0);
    const std::string whole = read_file(folder / name);
    for (std::size_t size = 0; size < whole.size(); ++size) {
      write_file(folder / "cut", whole.substr(0, size));
      CAPTURE(size);
      CHECK(error_of<InputError>([&] { datasets::read_idx(folder / "cut"); }) ==
            has(folder / "cut", size < 4 ? "" : "cut off"));
    }
  }
}

TEST_CASE("a wrong or damaged IDX file is an input error") {
  const TemporaryFolder folder;
  const auto error_for = [&](const std::string& bytes) {
    write_file(folder / "file", bytes);
    return error_of<InputError>([&] { datasets::read_idx(folder / "file"); });
  };
  const std::string sound = idx_bytes(arange(9).to(DType::u8));
  CHECK(error_for("<html>not found</html>") == has("not an IDX file"));
  CHECK(error_for(sound + "more") == has("holds more"));
  CHECK(error_for(std::string{0, 0, 13, 1, 0, 0, 0, 0}) == has("0x0d"));
  CHECK(error_for(std::string{0, 0, 8, 2, 15, 0, 0, 0, 15, 0, 0, 0}) == has("cut off"));
  CHECK(error_for(std::string{0, 0, 8, 3} + std::string(12, '\xff')) == has("too many"));

  write_gzipped(folder / "gzipped", sound);
  std::string flipped = read_file(folder / "gzipped");
  flipped[flipped.size() - 6] ^= 1;  // in the checksum
  CHECK(error_for(flipped) == has("damaged"));
}

TEST_CASE("an IDX folder's files must exist, and match one another") {
  const TemporaryFolder folder;
  const auto error = [&] { return error_of<InputError>([&] { datasets::load(folder.path()); }); };
  CHECK(error() == has("train-images-idx3-ubyte is missing"));
  write_dataset(folder.path(), 10);
  CHECK(error() == "no error");
  write_file(folder / "t10k-images-idx3-ubyte", idx_bytes(zeros({20, 5, 5}, {.dtype = DType::u8})));
  CHECK(error() == has("t10k-images", "5 by 5", "12 by 12"));
  write_file(folder / "train-labels-idx1-ubyte", idx_bytes(zeros({9}, {.dtype = DType::u8})));
  CHECK(error() == has("train-labels", "[9]", "10 images"));
  CHECK(datasets::load(folder.path(), {.images_only = true}).train.images.shape()[0] == 10);
  std::filesystem::rename(folder / "train-labels-idx1-ubyte", folder / "train-images-idx3-ubyte");
  CHECK(error() == has("train-images", "give a file of images"));
}

TEST_CASE("load and discover read the same IDX files, but only load needs all four") {
  const TemporaryFolder folder;
  write_dataset(folder.path(), 10);
  const datasets::Dataset loaded = datasets::load(folder.path());
  const datasets::Collection found = datasets::discover(folder.path());
  CHECK(gap(loaded.train.images, found.train.images.pixels()) == 0);
  CHECK(gap(loaded.test.labels, found.test.labels) == 0);
  for (const char* name : {"t10k-labels-idx1-ubyte", "t10k-images-idx3-ubyte"})
    std::filesystem::remove(folder / name);
  CHECK(datasets::discover(folder.path()).test.images.size() == 0);
  CHECK(error_of<InputError>([&] { datasets::load(folder.path()); }) ==
        has("t10k-images-idx3-ubyte is missing"));
}

TEST_CASE("each epoch has its own permutation") {
  Values order = values(datasets::shuffled(100, 1, 2));
  CHECK(order == values(datasets::shuffled(100, 1, 2)));
  CHECK(order != values(datasets::shuffled(100, 1, 3)));
  CHECK(order != values(datasets::shuffled(100, 2, 2)));
  std::sort(order.begin(), order.end());
  CHECK(order == values(arange(100)));
}

}  // namespace weft::test
