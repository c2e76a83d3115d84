// Downloading models from the Hugging Face hub, into the cache that its own clients use.
#pragma once

#include <weft/tensor/api.h>

#include <filesystem>

namespace weft::io {

/// For hf://OWNER/NAME or `hf://OWNER/NAME@REVISION`, downloads the model's configuration and
/// safetensors weights unless they are cached, and returns their folder. Any other path is returned
/// as it is. Several processes may call this at once. A failure is an `InputError` that names its
/// cause.
WEFT_API std::filesystem::path local_model_path(const std::filesystem::path& weights);

}  // namespace weft::io
