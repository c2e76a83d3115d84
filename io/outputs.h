// The check by which every command decides whether it may overwrite a path.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace weft::io {

struct Output {
  std::string flag;  ///< the flag that chose the path
  std::filesystem::path path;
  /// What the output is, for messages, such as "a timeline".
  std::string kind;
  /// Whether what is there now is an earlier output of that kind.
  bool is_replaceable;
};

/// Throws an `InputError` if writing would replace one of the inputs, or anything but an earlier
/// output of the same kind or an empty file.
void check_output(const Output& output, const std::vector<std::filesystem::path>& inputs = {});

/// Whether the text is among the file's first bytes, where weft's formats identify themselves.
bool has_signature(const std::filesystem::path& path, std::string_view text);

}  // namespace weft::io
