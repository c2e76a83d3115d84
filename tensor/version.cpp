#include <weft/tensor/version.h>

#include "config.h"

namespace weft {

std::string version() { return WEFT_VERSION; }

}  // namespace weft
