#include <weft/io/hub.h>

namespace weft::io {

std::filesystem::path local_model_path(const std::filesystem::path& weights) { return weights; }

}  // namespace weft::io
