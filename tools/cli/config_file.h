// Config files for `weft train`. docs/formats.md describes them.
#pragma once

#include <string>
#include <vector>

namespace weft::tools {

/// The file's settings as words of a command line. `flags` are the names that it may use.
std::vector<std::string> config_words(const std::string& path,
                                      const std::vector<std::string>& flags);

}  // namespace weft::tools
