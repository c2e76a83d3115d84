// Config files for `weft train`. docs/formats.md describes them.
#pragma once

#include <string>
#include <vector>

namespace weft::tools {

/// Translates the file into "--flag=value" words. `flags` are the valid keys, without their "--".
std::vector<std::string> config_words(const std::string& path,
                                      const std::vector<std::string>& flags);

}  // namespace weft::tools
