// NumPy's .npy files, which hold one array each.
#pragma once

#include <weft/autograd/tensor.h>

#include <filesystem>

namespace weft::io {

/// Writes the file atomically. NumPy has no bf16, so that is written as f32.
WEFT_API void save_npy(const std::filesystem::path& path, const Tensor& x);

/// Loads the array to the CPU. f16 is read as f32, and integers other than u8 as i64. Throws an
/// `InputError` if the file is missing or damaged.
WEFT_API Tensor load_npy(const std::filesystem::path& path);

}  // namespace weft::io
