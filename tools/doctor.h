#pragma once

namespace weft::tools {

/// Prints what this build and this machine offer. Returns 1 if the CPU's kernels cannot be used.
int doctor();

}  // namespace weft::tools
