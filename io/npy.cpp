// A file holds a magic string, a version in 2 bytes, the header's length in 2 or 4, the header as a
// Python dictionary, and then the elements.
#include <weft/io/npy.h>

#include <cctype>

#include "autograd/engine/tape.h"
#include "io/element_types.h"
#include "io/json.h"
#include "tensor/kernels/bfloat16.h"

namespace weft::io {
namespace {

constexpr std::uint32_t max_npy_header_bytes = 1 << 20;

/// The header is a Python literal, which differs from JSON only in its spelling.
nlohmann::json parse_header(std::string_view python) {
  constexpr std::string_view from = "'()TF";  // T and F begin True and False
  constexpr std::string_view to = "\"[]tf";
  std::string json;
  for (const char c : python) {
    if ((c == ')' || c == '}') && json.ends_with(',')) json.pop_back();
    if (std::isspace(static_cast<unsigned char>(c)) != 0) continue;
    json += from.find(c) == std::string_view::npos ? c : to[from.find(c)];
  }
  return parse_json<nlohmann::json>(json);
}

/// `description` is a byte order and a type, as in "<f4".
const ElementType& type_named(std::string_view description) {
  const bool has_order = description.size() > 1 && description.find_first_of("<>|=") == 0;
  for (const ElementType& type : element_types()) {
    if (has_order && type.npy_name == description.substr(1)) return type;
  }
  fail("its dtype is '{}'; weft reads bool, float16 to float64, and all integers except uint64",
       description.substr(0, 20));
}

}  // namespace

void save_npy(const std::filesystem::path& path, const Tensor& x) {
  const ElementType& type = element_type(computed(x.dtype()));
  std::string header = fmt::format(
      "{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", type.bytes == 1 ? '|' : '<',
      type.npy_name, fmt::join(x.shape().begin(), x.shape().end(), ", "), x.ndim() == 1 ? "," : "");
  // The elements start at a multiple of 64 bytes.
  constexpr std::size_t before_header = npy_magic.size() + 4;
  header.append(63 - (before_header + header.size()) % 64, ' ').push_back('\n');
  const Array elements = stored_elements(path.string(), array_of(x), type);

  AtomicFile file(path);
  file.write(npy_magic);
  file.write(std::string{1, 0, static_cast<char>(header.size() % 256),
                         static_cast<char>(header.size() / 256)});
  file.write(header);
  file.write({elements.data<char>(), static_cast<std::size_t>(elements.bytes())});
  file.commit();
}

Tensor load_npy(const std::filesystem::path& path) try {
  InputFile file(path);
  if (file.remaining() < npy_magic.size() || file.read(npy_magic.size()) != npy_magic)
    fail("it is not a .npy file");
  const int version = static_cast<unsigned char>(file.read(2)[0]);
  if (version < 1 || version > 3) fail("it has format version {}, and weft reads 1 to 3", version);
  std::uint32_t header_bytes = 0;
  file.read(&header_bytes, version == 1 ? 2 : 4);
  if (header_bytes > max_npy_header_bytes)
    fail("it claims a header of {} bytes, past the limit of {}, so it is cut off or damaged",
         header_bytes, max_npy_header_bytes);
  const nlohmann::json header = parse_header(file.read(header_bytes));
  if (!header.at("descr").is_string()) fail("its 'descr' is not that of a plain array");

  const std::string description = header.at("descr");
  const Shape shape = parse_sizes(header.at("shape"));
  const Array elements = type_named(description).read(file, shape, description.starts_with('>'));
  if (file.remaining() > 0)
    fail("it holds {} bytes more than its shape {} needs, so it is damaged", file.remaining(),
         shape);
  Dims order = row_major(shape.size());
  if (header.at("fortran_order").get<bool>()) {
    for (int i = 0; i < order.size(); ++i) order[i] = order.size() - 1 - i;
  }
  return constant(elements.view_as(shape, order));
} catch (const nlohmann::json::exception&) {
  fail<InputError>("cannot read {}: its header is not that of a .npy file", path.string());
} catch (const std::exception& error) {
  fail<InputError>("cannot read {}: {}", path.string(), error.what());
}

}  // namespace weft::io
