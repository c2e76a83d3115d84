#pragma once

#include <weft/tensor/api.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

namespace weft::io {

/// A file of numbers over time, which `tensorboard --logdir FOLDER` draws. Nothing is buffered.
class WEFT_API EventFile {
 public:
  /// Starts a file with a name of its own in the folder, which is made if need be.
  explicit EventFile(const std::filesystem::path& folder);

  /// Adds a step's numbers, as f32. `time` is in seconds since 1970, and by default now.
  void add(std::int64_t step, const std::map<std::string, double>& scalars,
           std::optional<double> time = {});

 private:
  std::shared_ptr<class OutputFile> file_;
};

}  // namespace weft::io
