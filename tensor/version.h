#pragma once

#include <string>

namespace weft {

/// The library's version, as "major.minor.patch".
std::string version();

}  // namespace weft
