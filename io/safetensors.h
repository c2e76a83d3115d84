// Files of named tensors in the safetensors format, which PyTorch and others read and write.
#pragma once

#include <weft/autograd/named_tensors.h>

#include <filesystem>

namespace weft::io {

/// Texts that a file holds beside its tensors.
using Metadata = std::map<std::string, std::string>;

/// For `save_safetensors`.
struct SaveOptions {
  /// Rounds the floating-point tensors to f16, which weft has only in files.
  bool f16 = false;
};

/// Writes the file whole or not at all: if it fails, an earlier file at `path` is unharmed.
WEFT_API void save_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                               const Metadata& metadata = {});
WEFT_API void save_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                               const Metadata& metadata, SaveOptions options);

/// The file's tensors, on the CPU. f16 is read as f32, and integers other than u8 as i64. A file
/// that is missing or damaged is an `InputError`.
WEFT_API NamedTensors load_safetensors(const std::filesystem::path& path);
/// Reads only the file's header.
WEFT_API Metadata load_safetensors_metadata(const std::filesystem::path& path);

}  // namespace weft::io
