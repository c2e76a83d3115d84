// Files whose every failure is an error that names them.
#pragma once

#include <weft/tensor/api.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace weft::io {

/// All of a regular file's bytes. If it has more than `most`, or cannot be read, the `InputError`
/// gives the cause, and leaves it to the caller to name the file.
WEFT_API std::string read_bytes(const std::filesystem::path& path, std::int64_t most);

/// Whether it is a regular file, or a link to one. What cannot be looked at is not.
bool is_file(const std::filesystem::path& path);

/// Up to `most` bytes from a file's start, or none if it is no file or cannot be read.
std::string first_bytes(const std::filesystem::path& path, std::int64_t most);

/// zlib's CRC-32 of some bytes, going on from that of those `before`.
WEFT_API std::uint32_t checksum(std::string_view bytes, std::uint32_t before = 0);

/// Returns when the disk holds a file's bytes, or a folder's list of names.
void sync_to_disk(const std::filesystem::path& path);

/// A file that is being written. Nothing is buffered, so what was written survives a crash.
class OutputFile {
 public:
  /// Throws if the file exists.
  explicit OutputFile(const std::filesystem::path& path);
  /// Goes on after the first `kept` bytes of a file, which is made if there is none.
  OutputFile(const std::filesystem::path& path, std::int64_t kept);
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

WEFT_API void write_whole(const std::filesystem::path& path, std::string_view bytes);

/// Keeps a folder for one process, until this ends or the process dies.
class FolderLock {
 public:
  /// Waits a moment for a holder that is just dying. Where the file system has no locks, it counts
  /// as held.
  explicit FolderLock(const std::filesystem::path& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  bool is_held() const { return is_held_; }

 private:
  int descriptor_;
  bool is_held_ = false;
};

}  // namespace weft::io
