// Reading, writing and locking files. An error in writing names the file. An error in reading is an
// `InputError` that gives only the cause, and leaves it to the caller to name the file.
#pragma once

#include <weft/io/events.h>  // which declares `OutputFile`

#include <fstream>
#include <vector>

namespace weft::detail {

/// Owns the result of `open`, which is negative if that failed.
struct FileDescriptor {
  FileDescriptor(const std::filesystem::path& path, int flags);
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;
  ~FileDescriptor();

  int number;
};

/// A file that is being written. Nothing is buffered, so what was written survives a crash.
class OutputFile {
 public:
  /// Creates the file, and throws if it exists.
  explicit OutputFile(const std::filesystem::path& path) : OutputFile(path, path) {}
  /// Truncates the file to `kept` bytes and appends to it. A missing file is created.
  OutputFile(const std::filesystem::path& path, std::int64_t kept);

  void write(std::string_view bytes);

  /// Takes a lock that `is_locked` sees, until the file is closed or the process dies.
  void lock() const;
  static bool is_locked(const std::filesystem::path& path);

 protected:
  /// Creates `path`, and calls it `name` in errors.
  OutputFile(const std::filesystem::path& path, std::filesystem::path name);
  void check(bool succeeded) const;

  std::filesystem::path path_;
  std::filesystem::path name_;
  FileDescriptor file_;
};

}  // namespace weft::detail

namespace weft::io {

using detail::OutputFile;

/// A regular file that is read from its start, or from where `seek` says.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  std::uint64_t remaining() const { return remaining_; }
  /// Throws unless so many bytes remain. Call it before allocating what a header claims.
  void require(std::uint64_t bytes) const;
  void read(void* to, std::uint64_t bytes);
  std::string read(std::uint64_t bytes);
  /// Goes to the position that has so many bytes after it.
  void seek(std::uint64_t remaining);

 private:
  std::ifstream stream_;
  std::uint64_t remaining_ = 0;
};

/// Reads all of a regular file. Throws if it has more than `limit` bytes.
WEFT_API std::string read_bytes(const std::filesystem::path& path, std::int64_t limit);

/// Whether the path is a regular file, or a link to one. It never throws.
bool is_file(const std::filesystem::path& path);

/// Reads up to `limit` bytes from the start of a file, or none if it cannot be read.
std::string first_bytes(const std::filesystem::path& path, std::int64_t limit);

/// The first bytes of a .npy file.
constexpr std::string_view npy_magic = "\x93NUMPY";

/// zlib's CRC-32. It continues from the checksum of the bytes `before` these.
WEFT_API std::uint32_t checksum(std::string_view bytes, std::uint32_t before = 0);

/// Calls fsync on a file or a folder.
void sync_to_disk(const std::filesystem::path& path);

/// An exclusive lock on a folder, which lasts until it is destroyed or the process dies.
class FolderLock {
 public:
  /// Waits up to a second, in case the holder is exiting. If the file system has no locks, the lock
  /// counts as held.
  explicit FolderLock(const std::filesystem::path& folder);

  bool is_held() const { return is_held_; }

 private:
  detail::FileDescriptor folder_;
  bool is_held_ = false;
};

/// Writes to a temporary file, which `commit` renames to `path`. Until then `path` is untouched.
class AtomicFile : public OutputFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  ~AtomicFile();

  void commit();
};

WEFT_API void write_atomically(const std::filesystem::path& path, std::string_view bytes);

/// A path that a command is about to write.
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

/// Throws an `InputError` unless the file can be created, with any folders that it lacks.
void check_writable(const std::string& flag, const std::filesystem::path& file);

/// Whether the text is among the file's first bytes, where weft's formats identify themselves.
bool has_signature(const std::filesystem::path& path, std::string_view text);

}  // namespace weft::io
