// The format: two zero bytes, a type, the number of dimensions, each size as a big-endian 32-bit
// number, then the elements.
#include <weft/autograd/factories.h>
#include <weft/datasets/idx.h>
#include <zlib.h>

#include <cstring>

#include "tensor/fail.h"

namespace weft::datasets {
namespace {

/// zlib reads plain files too.
class Stream {
 public:
  explicit Stream(const std::filesystem::path& path) : file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) fail("{}", std::strerror(errno));
    gzbuffer(file_.get(), 1 << 17);
    std::error_code error;
    likely_bytes_ =
        8 * static_cast<std::int64_t>(std::min<std::uintmax_t>(file_size(path, error), 1 << 25));
  }

  /// Up to `count` bytes. Memory grows only as data arrives, whatever a header has promised.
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
    if (status == Z_BUF_ERROR) fail("it is cut off in its compressed data; get a whole copy");
    if (status != Z_OK) fail("its compressed data is damaged; get a sound copy");
    return bytes;
  }

 private:
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_;
  std::int64_t likely_bytes_;
};

Tensor parse(Stream stream) {
  const std::vector<std::uint8_t> magic = stream.read(4);
  if (magic.size() < 4 || magic[0] != 0 || magic[1] != 0 || magic[3] == 0 || magic[3] > 8) {
    fail("it is not an IDX file; give one in MNIST's format");
  }
  if (magic[2] != 0x08)
    fail("its elements have IDX type {:#04x}; give unsigned bytes (0x08)", magic[2]);

  Shape shape;
  while (shape.size() < magic[3]) {
    const std::vector<std::uint8_t> size = stream.read(4);
    if (size.size() < 4) fail("it is cut off in its header; get a whole copy");
    shape.push_back(std::int64_t{size[0]} << 24 | size[1] << 16 | size[2] << 8 | size[3]);
  }
  const std::vector<std::uint8_t> elements = stream.read(shape.elements());
  if (std::ssize(elements) < shape.elements()) {
    fail("it is cut off, with {} of the {} bytes that its shape {} needs; get a whole copy",
         elements.size(), shape.elements(), shape);
  }
  // Reading on to the end also has zlib verify its checksum.
  if (!stream.read(1).empty())
    fail("it holds more than its shape {} says; get a sound copy", shape);
  return tensor(elements, shape);
}

}  // namespace

Tensor read_idx(const std::filesystem::path& path) {
  try {
    return parse(Stream(path));
  } catch (const Error& error) {
    fail<InputError>("cannot read {}: {}", path.string(), error.what());
  }
}

}  // namespace weft::datasets
