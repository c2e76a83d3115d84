#pragma once

#include <nlohmann/json.hpp>

#include "tensor/fail.h"

namespace weft::io {

/// Parses JSON, and refuses deep nesting, since copying or printing a value recurses.
template <class Json = nlohmann::ordered_json>
Json parse_json(std::string_view text) {
  return Json::parse(text, [](int depth, auto /*event*/, const Json& /*value*/) {
    constexpr int max_depth = 64;
    if (depth > max_depth) fail("it is nested too deeply; the limit is {} levels", max_depth);
    return true;
  });
}

/// Reads a shape, or another list of sizes.
inline std::vector<std::int64_t> parse_sizes(const nlohmann::json& list) {
  const auto is_size = [](const nlohmann::json& item) {
    return item.is_number_unsigned() && item.get<std::int64_t>() >= 0;
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_size))
    fail("a shape or offset is not a list of whole numbers");
  return list.get<std::vector<std::int64_t>>();
}

}  // namespace weft::io
