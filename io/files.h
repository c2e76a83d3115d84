// Files whose every failure is an error that names them.
#pragma once

#include <filesystem>
#include <string_view>

namespace weft::io {

/// A file that is being written. Nothing is buffered, so what was written survives a crash.
class OutputFile {
 public:
  /// Throws if the file exists.
  explicit OutputFile(const std::filesystem::path& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view bytes);

  /// Holds a lock that `is_locked` sees, until this is closed or the process dies.
  void lock() const;
  static bool is_locked(const std::filesystem::path& path);

 protected:
  /// Creates `path`, and calls it `name` in errors.
  OutputFile(std::filesystem::path path, std::filesystem::path name);
  void check(bool succeeded) const;

  std::filesystem::path path_;
  std::filesystem::path name_;
  int descriptor_;
};

/// A file that takes the place of `path` whole, on `commit`, or else not at all.
class AtomicFile : public OutputFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  ~AtomicFile();

  void commit();
};

}  // namespace weft::io
