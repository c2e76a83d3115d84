// How a process knows that `weft run --verify` started it. The rest is in inspect/verify/.
#pragma once

#include "dist/rendezvous/rank_env.h"

namespace weft::dist {

constexpr const char* verify_variable = "WEFT_VERIFY";
/// A run leaves this file in its folder if it has made its ranks into one DiLoCo worker.
constexpr const char* one_worker_file = "one-worker";

/// The temporary folder of this run of `weft run --verify`, or else empty.
inline std::string verify_folder() { return env_text(verify_variable); }

}  // namespace weft::dist
