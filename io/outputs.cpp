#include "io/outputs.h"

#include "io/files.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::io {
namespace {

namespace fs = std::filesystem;

bool contains_input(const fs::path& output, const fs::path& input) {
  std::error_code error;
  for (fs::path path = fs::canonical(input, error); path.has_relative_path();
       path = path.parent_path()) {
    if (fs::equivalent(path, output, error)) return true;
  }
  return false;
}

}  // namespace

void check_output(const Output& output, const std::vector<fs::path>& inputs) {
  std::error_code error;
  if (!fs::exists(fs::symlink_status(output.path, error))) return;
  const std::string name = printable(output.path.string());
  for (const fs::path& input : inputs) {
    if (contains_input(output.path, input))
      fail<InputError>("{} is an input, and would be replaced; give another {}", name, output.flag);
  }
  if (output.is_replaceable || fs::file_size(output.path, error) == 0) return;
  fail<InputError>("{} exists, and is not {}; move it, or give another {}", name, output.kind,
                   output.flag);
}

bool has_signature(const fs::path& path, std::string_view text) {
  return first_bytes(path, 1 << 16).find(text) != std::string::npos;
}

}  // namespace weft::io
