// Files of one array in NumPy's format.
#pragma once

#include <weft/autograd/tensor.h>

#include <filesystem>

namespace weft::io {

/// Writes the file whole or not at all. NumPy has no bf16, so that is written as f32.
WEFT_API void save_npy(const std::filesystem::path& path, const Tensor& x);

/// The array, on the CPU. f16 is read as f32, and integers other than u8 as i64. A file that is
/// missing or damaged is an `InputError`.
WEFT_API Tensor load_npy(const std::filesystem::path& path);

}  // namespace weft::io
