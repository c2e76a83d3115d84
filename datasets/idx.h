#pragma once

#include <weft/autograd/tensor.h>

#include <filesystem>

namespace weft::datasets {

/// Reads a file of unsigned bytes in MNIST's IDX format, plain or gzipped, as a u8 tensor.
/// Throws an `InputError` if the file is missing, damaged or of another format.
WEFT_API Tensor read_idx(const std::filesystem::path& path);

}  // namespace weft::datasets
