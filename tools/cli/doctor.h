#pragma once

#include <string>

namespace weft::tools {

/// Prints what weft was built with and finds, and tests each GPU. Returns the exit status.
/// Unless `cudnn_properties` is empty, it names a new file for cuDNN's description of GPU 0.
int doctor(const std::string& cudnn_properties);

}  // namespace weft::tools
