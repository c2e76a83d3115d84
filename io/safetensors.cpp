// A file holds the header's length in 8 bytes, the header as JSON, and then the tensors' bytes with
// no gaps. All numbers are little-endian.
#include <weft/io/safetensors.h>

#include "autograd/distributed/lazy_tensor.h"
#include "autograd/engine/tape.h"
#include "io/element_types.h"
#include "io/json.h"

namespace weft::io {
namespace {

using Json = nlohmann::json;

constexpr const char* metadata_key = "__metadata__";
constexpr std::uint64_t max_header_bytes = 100'000'000;  // the format's own limit

struct Entry {
  std::string name;
  const ElementType* type;
  Shape shape;
  std::int64_t begin;
  std::int64_t end;
};

Entry entry_from(const std::string& name, const Json& fields) {
  const auto dtype = fields.at("dtype").get<std::string>();
  const std::span<const ElementType> types = element_types();
  const auto known = std::ranges::find(types, dtype, &ElementType::safetensors_name);
  if (known == types.end())
    fail(
        "tensor '{}' has dtype {}, and weft reads F16, BF16, F32, F64, BOOL, I8 to I64 and U8 to "
        "U32",
        name, dtype);
  const Shape shape = parse_sizes(fields.at("shape"));
  const std::vector<std::int64_t> offsets = parse_sizes(fields.at("data_offsets"));
  if (offsets.size() != 2 || offsets[1] - offsets[0] != shape.elements() * known->bytes) {
    fail("the offsets of tensor '{}' don't fit its shape {}", name, shape);
  }
  return {name, &*known, shape, offsets[0], offsets[1]};
}

struct Contents {
  Metadata metadata;
  NamedTensors tensors;  ///< lazy
};

/// The tensors' bytes are the last `data_bytes` of the file.
Tensor lazy_entry(const std::shared_ptr<InputFile>& file, const std::filesystem::path& path,
                  const Entry& entry, std::int64_t data_bytes) {
  return lazy_tensor(entry.shape, entry.type->dtype, Device::cpu(), [=] {
    try {
      file->seek(data_bytes - entry.begin);
      return entry.type->read(*file, entry.shape);
    } catch (const std::exception& error) {
      fail<InputError>("cannot read {}: {}", path.string(), error.what());
    }
  });
}

/// The header is checked against the file's size first, so that nothing it says can cause an
/// out-of-bounds read or a huge allocation.
Contents read_header(const std::filesystem::path& path) try {
  const auto opened = std::make_shared<InputFile>(path);
  InputFile& file = *opened;
  std::uint64_t length = 0;
  file.read(&length, sizeof length);
  if ((length & 0xFFFFFFFF) == 0x04034B50 || (length & 0xFFFFFF) == 0x8A0280) {
    fail(
        "it was written by torch.save; write it again with safetensors.torch.save_file("
        "state_dict, 'weights.safetensors')");
  }
  const std::string start = first_bytes(path, 4096);
  if (start.starts_with("version https://git-lfs"))
    fail("it is a Git LFS pointer, and not the weights; fetch those with `git lfs pull`");
  if (start.starts_with('{') && length > max_header_bytes) {
    fail("it is JSON text{}", start.find("weight_map") == std::string::npos
                                  ? ", and not the weights"
                                  : ", the index of a sharded model; save the shards as one file");
  }
  if (length > max_header_bytes || length > file.remaining()) {
    fail("it claims a header of {} bytes in a file of {}, so it is cut off or not safetensors",
         length, file.remaining() + sizeof length);
  }
  const Json header = parse_json<Json>(file.read(length));
  if (!header.is_object()) fail("its header is not a JSON object");

  std::vector<Entry> entries;
  for (const auto& [name, fields] : header.items()) {
    if (name != metadata_key) entries.push_back(entry_from(name, fields));
  }
  Contents contents;
  if (const Json given = header.value(metadata_key, Json()); !given.is_null())
    given.get_to(contents.metadata);
  std::ranges::stable_sort(entries, {}, [](const Entry& x) { return std::pair(x.begin, x.end); });
  std::int64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != end) fail("tensor '{}' overlaps another, or follows a gap", entry.name);
    end = entry.end;
  }
  if (std::cmp_not_equal(file.remaining(), end))
    fail("its tensors take {} bytes but it holds {}, so it is cut off or damaged", end,
         file.remaining());

  for (const Entry& entry : entries)
    contents.tensors.add(entry.name, lazy_entry(opened, path, entry, end));
  return contents;
} catch (const Json::exception& error) {
  fail<InputError>("cannot read {}: its header is not that of a safetensors file ({})",
                   path.string(), error.what());
} catch (const std::exception& error) {
  fail<InputError>("cannot read {}: {}", path.string(), error.what());
}

}  // namespace

void save_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                      const Metadata& metadata, SaveOptions options) {
  const auto type_of = [&](const Tensor& x) -> const ElementType& {
    return element_type(x.dtype(), options.f16);
  };
  // The widest dtypes go first, which keeps every tensor aligned for readers that map the file.
  std::vector<NamedTensors::Entry> entries(tensors.begin(), tensors.end());
  std::ranges::stable_sort(entries, {}, [&](const auto& x) { return -type_of(x.second).bytes; });

  Json header = Json::object();
  if (!metadata.empty()) header[metadata_key] = metadata;
  for (std::int64_t offset = 0; const auto& [name, tensor] : entries) {
    if (name == metadata_key)
      fail("save_safetensors: the name '{}' is reserved by the format", name);
    const std::int64_t end = offset + tensor.size() * type_of(tensor).bytes;
    header[name] = {{"dtype", type_of(tensor).safetensors_name},
                    {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                    {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::exception& error) {
    fail("save_safetensors: names and metadata must be UTF-8 ({})", error.what());
  }
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = text.size();

  AtomicFile file(path);
  file.write({reinterpret_cast<const char*>(&length), sizeof length});
  file.write(text);
  for (const auto& [name, tensor] : entries) {
    const Array host = stored_elements(name, array_of(fetched(tensor)), type_of(tensor));
    file.write({host.data<char>(), static_cast<std::size_t>(host.bytes())});
  }
  file.commit();
}

NamedTensors load_safetensors(const std::filesystem::path& path) {
  return fetched(open_safetensors(path));
}

NamedTensors open_safetensors(const std::filesystem::path& path) {
  return read_header(path).tensors;
}

Metadata load_safetensors_metadata(const std::filesystem::path& path) {
  return read_header(path).metadata;
}

}  // namespace weft::io
