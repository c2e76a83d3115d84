#pragma once

#include <weft/tensor/api.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

namespace weft::detail {
class OutputFile;
}

namespace weft::io {

/// A TensorBoard event file of scalars, for `tensorboard --logdir FOLDER`. Nothing is buffered.
class WEFT_API EventFile {
 public:
  /// Creates a file with a unique name in the folder, and the folder too if it is missing.
  explicit EventFile(const std::filesystem::path& folder);

  /// Adds a step's scalars, as f32. `time` is a Unix time in seconds, and is now by default.
  void add(std::int64_t step, const std::map<std::string, double>& scalars,
           std::optional<double> time = {});

 private:
  std::shared_ptr<detail::OutputFile> file_;
};

}  // namespace weft::io
