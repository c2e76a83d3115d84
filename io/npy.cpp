// The format: a magic string, a version in 2 bytes, the header's length in 2 or 4, the header as a
// Python dictionary, and then the elements.
#include <fmt/ranges.h>
#include <weft/io/npy.h>

#include <cctype>
#include <charconv>
#include <cstring>
#include <fstream>

#include "autograd/engine/tape.h"
#include "io/elements.h"
#include "io/files.h"
#include "tensor/fail.h"
#include "tensor/kernels/bfloat16.h"

namespace weft::io {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::uint32_t longest_header = 1 << 20;

/// The header's dictionary, with no white space and one kind of quote.
class Header {
 public:
  explicit Header(std::string text) : text_(std::move(text)) {
    std::erase_if(text_, [](unsigned char c) { return std::isspace(c) != 0; });
    std::replace(text_.begin(), text_.end(), '"', '\'');
  }

  std::string_view description() const { return enclosed("descr", '\'', '\''); }
  bool is_by_columns() const {
    const std::string_view value = after("fortran_order");
    if (!value.starts_with("True") && !value.starts_with("False"))
      fail("its fortran_order is neither True nor False");
    return value.starts_with("True");
  }

  Shape shape() const {
    Shape sizes;
    for (std::string_view rest = enclosed("shape", '(', ')'); !rest.empty();) {
      const std::string_view word = rest.substr(0, rest.find(','));
      std::int64_t size = 0;
      const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), size);
      if (error != std::errc() || end != word.data() + word.size() || size < 0)
        fail("its shape is not a list of whole numbers");
      sizes.push_back(size);
      rest.remove_prefix(std::min(word.size() + 1, rest.size()));
    }
    return sizes;
  }

 private:
  std::string_view after(std::string_view key) const {
    const std::string label = fmt::format("'{}':", key);
    const std::size_t place = text_.find(label);
    if (place == std::string::npos) fail("its header has no '{}'", key);
    return std::string_view(text_).substr(place + label.size());
  }

  std::string_view enclosed(std::string_view key, char open, char close) const {
    const std::string_view value = after(key);
    if (!value.starts_with(open) || value.find(close, 1) == std::string_view::npos)
      fail("its '{}' is not that of a plain array", key);
    return value.substr(1, value.find(close, 1) - 1);
  }

  std::string text_;
};

const ElementType& type_named(std::string_view description) {
  for (const ElementType& type : element_types()) {
    if (description.size() > 1 &&
        std::string_view("<>|=").find(description[0]) != std::string_view::npos &&
        type.npy_name == description.substr(1))
      return type;
  }
  fail(
      "its dtype is '{}', and weft reads bool, floats of 2 to 8 bytes, and integers but for uint64",
      description.substr(0, 20));
}

Tensor read(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("{}", std::strerror(errno));
  std::uint64_t left = std::filesystem::file_size(path);
  const auto take = [&](std::uint64_t bytes) {
    if (bytes > left) fail("it is cut off: {} more bytes are needed, and {} are left", bytes, left);
    left -= bytes;
    Array part = Array::empty({bytes}, DType::u8, Device::cpu());
    if (!file.read(part.data<char>(), part.size())) fail("it is cut off");
    return part;
  };
  const auto take_text = [&](std::uint64_t bytes) {
    const Array part = take(bytes);
    return bytes == 0 ? std::string() : std::string(part.data<char>(), bytes);
  };

  if (left < magic.size() || take_text(magic.size()) != magic) fail("it is not a .npy file");
  const int version = static_cast<unsigned char>(take_text(2)[0]);
  if (version < 1 || version > 3) fail("it has format version {}, and weft reads 1 to 3", version);
  const std::string length = take_text(version == 1 ? 2 : 4);
  std::uint32_t header_bytes = 0;
  std::memcpy(&header_bytes, length.data(), length.size());
  if (header_bytes > longest_header)
    fail("it claims a header of {} bytes, past the limit of {}, so it is cut off or damaged",
         header_bytes, longest_header);
  const Header header(take_text(header_bytes));

  const ElementType& type = type_named(header.description());
  const Shape shape = header.shape();
  const Array stored = take(shape.elements() * type.bytes);
  if (left > 0)
    fail("it holds {} bytes more than its shape {} needs, so it is damaged", left, shape);
  const bool is_big_endian = header.description()[0] == '>';
  for (std::int64_t at = 0; is_big_endian && at < stored.size(); at += type.bytes)
    std::reverse(stored.data() + at, stored.data() + at + type.bytes);
  Dims order = row_major(shape.size());
  if (header.is_by_columns()) {
    for (int place = 0; place < order.size(); ++place) order[place] = order.size() - 1 - place;
  }
  return constant(type.read(stored, shape).view_as(shape, order));
}

}  // namespace

void save_npy(const std::filesystem::path& path, const Tensor& x) {
  const ElementType& type = element_type(computed(x.dtype()));
  std::string header = fmt::format(
      "{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", type.bytes == 1 ? '|' : '<',
      type.npy_name, fmt::join(x.shape().begin(), x.shape().end(), ", "), x.ndim() == 1 ? "," : "");
  // The elements start at a multiple of 64 bytes.
  constexpr std::size_t before_header = magic.size() + 4;
  header.append(63 - (before_header + header.size()) % 64, ' ').push_back('\n');
  const Array elements = stored_elements(path.string(), array_of(x), type);

  AtomicFile file(path);
  file.write(magic);
  file.write(std::string{1, 0, static_cast<char>(header.size() % 256),
                         static_cast<char>(header.size() / 256)});
  file.write(header);
  file.write({elements.data<char>(), static_cast<std::size_t>(elements.bytes())});
  file.commit();
}

Tensor load_npy(const std::filesystem::path& path) try {
  return read(path);
} catch (const std::exception& error) {
  fail<InputError>("cannot read {}: {}", path.string(), error.what());
}

}  // namespace weft::io
