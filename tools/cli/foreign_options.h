// The options of a config file that another --model or --optimizer cannot take.
#pragma once

#include <string>

namespace weft::tools {

/// Whether the option belongs to a family of models, and `model` is not of that family.
bool is_for_other_model(const std::string& option, const std::string& model);
bool is_for_other_optimizer(const std::string& option, const std::string& optimizer);

}  // namespace weft::tools
