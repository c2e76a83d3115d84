#pragma once

#include <weft/autograd/tensor.h>

#include <filesystem>

namespace weft::datasets {

/// Reads a file of unsigned bytes in MNIST's IDX format, plain or gzipped, as a u8 tensor.
/// A file that is missing, cut off or of another kind is an `InputError`.
WEFT_API Tensor read_idx(const std::filesystem::path& path);

}  // namespace weft::datasets
