#pragma once

#include <weft/training/method.h>

namespace weft::training {

/// A name that is unknown is an `InputError`.
Recipe recipe_named(const std::string& method);

}  // namespace weft::training
