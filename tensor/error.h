// The exceptions that weft throws.
#pragma once

#include <weft/tensor/api.h>

#include <stdexcept>

namespace weft {

/// Every error that weft throws. The message names the op, the broken rule and the values.
class WEFT_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A file or a setting that cannot be used. The `weft` command exits with status 2 for these.
class WEFT_API InputError : public Error {
 public:
  using Error::Error;
};

}  // namespace weft
