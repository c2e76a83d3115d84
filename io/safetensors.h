// Files of named tensors in the safetensors format, which PyTorch and others read and write.
#pragma once

#include <weft/autograd/named_tensors.h>

#include <filesystem>

namespace weft::io {

/// The strings that a file holds beside its tensors.
using Metadata = std::map<std::string, std::string>;

/// The options of `save_safetensors`.
struct SaveOptions {
  /// Rounds the floating-point tensors to f16, which weft has only in files.
  bool f16 = false;
};

/// Writes the file atomically: if it fails, an earlier file at `path` is unchanged.
WEFT_API void save_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                               const Metadata& metadata = {}, SaveOptions options = {});

/// Loads the tensors to the CPU. f16 is read as f32, and integers other than u8 as i64. Throws an
/// `InputError` if the file is missing or damaged.
WEFT_API NamedTensors load_safetensors(const std::filesystem::path& path);
/// The same, but lazily: each tensor is read when it is used, and the file stays open for that.
/// `load_state_dict` reads one at a time, so a sharded model loads without being whole on any rank.
WEFT_API NamedTensors open_safetensors(const std::filesystem::path& path);
/// Reads only the file's header.
WEFT_API Metadata load_safetensors_metadata(const std::filesystem::path& path);

}  // namespace weft::io
