#pragma once

#include <weft/autograd/named_tensors.h>

#include <string_view>

namespace weft {

/// How the tensors that are given differ from those that are expected, in names and shapes.
struct Differences {
  Differences(const NamedTensors& expected, const NamedTensors& given);

  /// Throws an `InputError` that lists them, unless there is none.
  void refuse(std::string_view op) const;

  std::vector<std::string> missing;
  std::vector<std::string> unexpected;
  std::vector<std::string> misshapen;  ///< as sentences
  /// If no name matches, but all would without a prefix, that prefix.
  std::string prefix;
};

}  // namespace weft
