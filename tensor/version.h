#pragma once

#include <weft/tensor/api.h>

#include <string>

namespace weft {

/// The library's version, as "major.minor.patch".
WEFT_API std::string version();

}  // namespace weft
