// Fills in the templates in this folder, which the build embeds in the library.
//
//   {{name}}, {{name:.2f}}            text, which is always escaped; a number, with fmt's format
//   {{for name}}...{{end for name}}   the body for each element of a list; {{.}} is that element
//   {{if name}}...{{end if name}}     the body, unless the value is absent or an empty list
//   {{include file}}                  another template, with the same data
#pragma once

#include <weft/tensor/api.h>

#include <nlohmann/json.hpp>

namespace weft::training {

using PageData = nlohmann::json;

std::string render_template(const std::string& file, const PageData& data);

/// Any bytes as HTML text, which is safe between tags and inside an attribute's quotes.
WEFT_API std::string escaped(std::string_view text);

}  // namespace weft::training
