// A teacher's features on disk, a row for each image. docs/formats.md describes the file.
#pragma once

#include <weft/autograd/tensor.h>

#include <functional>
#include <optional>

#include "io/files.h"

namespace weft::training {

/// Rows are only appended, and each has a checksum, so an interrupted file can be continued.
class FeatureFile {
 public:
  /// The rows that are computed together. A file is continued from the start of such a block.
  static constexpr std::int64_t block_rows = 256;

  static bool is_one(const std::filesystem::path& path);

  /// Keeps the intact rows of a file with this `key` and `shape`, [images, width], and replaces any
  /// other file. With an empty path the file is temporary. A row of zeros is intact only while its
  /// image `is_unreadable`.
  FeatureFile(std::filesystem::path path, const std::string& key, const Shape& shape,
              const std::function<bool(std::int64_t row)>& is_unreadable);

  std::int64_t rows() const { return rows_; }
  /// Takes f32 [any, width] on the CPU.
  void append(const Tensor& features);
  Tensor read(const std::vector<std::int64_t>& indices) const;

 private:
  std::int64_t offset_of(std::int64_t row) const;
  /// Returns false if the row is cut off or damaged.
  bool read_row(std::int64_t row, float* values) const;

  std::filesystem::path path_;
  std::string header_;
  std::int64_t width_;
  std::int64_t rows_ = 0;
  std::optional<detail::FileDescriptor> input_;
  std::optional<io::OutputFile> output_;
};

}  // namespace weft::training
