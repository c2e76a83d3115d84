#pragma once

#include <weft/tensor/api.h>

#include <string>
#include <vector>

namespace weft::io {

/// For a `word` that is not among the `known` ones: "did you mean 'epochs'?", or "use a, b, c".
WEFT_API std::string suggestion(const std::string& word, const std::vector<std::string>& known);

}  // namespace weft::io
