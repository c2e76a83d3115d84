#pragma once

#include <nlohmann/json.hpp>

#include "tensor/fail.h"

namespace weft::io {

/// Refuses deep nesting, since copying or printing a value recurses.
template <class Json = nlohmann::ordered_json>
Json parse_json(std::string_view text) {
  return Json::parse(text, [](int depth, auto /*event*/, const Json& /*value*/) {
    constexpr int deepest = 64;
    if (depth > deepest) fail("it is nested too deeply; the limit is {} levels", deepest);
    return true;
  });
}

}  // namespace weft::io
