#include "training/loop/feature_file.h"

#include <fcntl.h>
#include <unistd.h>
#include <weft/autograd/factories.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "tensor/fail.h"

namespace weft::training {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view signature = "weft teacher features, format version ";

}  // namespace

bool FeatureFile::is_one(const fs::path& path) {
  return io::first_bytes(path, signature.size()) == signature;
}

FeatureFile::FeatureFile(fs::path path, const std::string& key, const Shape& shape,
                         const std::function<bool(std::int64_t)>& is_unreadable)
    : path_(std::move(path)),
      header_(fmt::format("{}1: {} of {}\n", signature, shape, key)),
      width_(shape[1]) {
  const bool is_temporary = path_.empty();
  if (is_temporary)
    path_ = fs::temp_directory_path() / fmt::format("weft-{:08x}.features", std::random_device()());
  if (is_temporary || io::first_bytes(path_, std::ssize(header_)) != header_) {
    if (!is_temporary) fs::remove(path_);
    io::OutputFile(path_).write(header_);
  }
  input_.emplace(path_, O_RDONLY);
  for (std::vector<float> row(width_); rows_ < shape[0] && read_row(rows_, row.data()); ++rows_) {
    if (std::ranges::count(row, 0.0F) == width_ && !is_unreadable(rows_)) break;
  }
  if (rows_ < shape[0]) rows_ -= rows_ % block_rows;
  output_.emplace(path_, offset_of(rows_));
  if (is_temporary) fs::remove(path_);  // it lasts while it is open
}

std::int64_t FeatureFile::offset_of(std::int64_t row) const {
  return std::ssize(header_) + row * (width_ + 1) * std::int64_t{sizeof(float)};
}

void FeatureFile::append(const Tensor& features) {
  const std::vector<float> values = features.to_vector<float>();
  std::string bytes;
  for (std::int64_t first = 0; first < std::ssize(values); first += width_) {
    const std::string_view row(reinterpret_cast<const char*>(&values[first]),
                               width_ * sizeof(float));
    const std::uint32_t sum = io::checksum(row);
    bytes.append(row).append(reinterpret_cast<const char*>(&sum), sizeof sum);
  }
  output_->write(bytes);
  rows_ += features.shape()[0];
}

bool FeatureFile::read_row(std::int64_t row, float* values) const {
  const std::size_t size = width_ * sizeof(float);
  std::uint32_t sum = 0;
  std::string bytes(size + sizeof sum, 0);
  if (pread(input_->number, bytes.data(), bytes.size(), offset_of(row)) != std::ssize(bytes))
    return false;
  std::memcpy(values, bytes.data(), size);
  std::memcpy(&sum, &bytes[size], sizeof sum);
  return sum == io::checksum({bytes.data(), size});
}

Tensor FeatureFile::read(const std::vector<std::int64_t>& indices) const {
  std::vector<float> values(indices.size() * width_);
  for (std::size_t i = 0; i < indices.size(); ++i) {
    if (!read_row(indices[i], &values[i * width_]))
      fail("cannot read row {} of {}; --resume computes it again", indices[i], path_.string());
  }
  return tensor(values, {indices.size(), width_});
}

}  // namespace weft::training
