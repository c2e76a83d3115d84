#include "io/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#include <zlib.h>

#include <cstring>
#include <random>
#include <thread>

#include "io/text.h"
#include "tensor/fail.h"

namespace fs = std::filesystem;

namespace weft::io {

InputFile::InputFile(const fs::path& path) {
  std::error_code error;
  remaining_ = fs::file_size(path, error);  // it fails for a pipe, which would block when opened
  if (error == std::errc::is_a_directory || error == std::errc::not_supported)
    fail<InputError>("it is not a regular file");
  if (error) fail<InputError>("{}", error.message());
  stream_.open(path, std::ios::binary);
  if (!stream_) fail<InputError>("{}", std::strerror(errno));
}

void InputFile::seek(std::uint64_t remaining) {
  stream_.seekg(static_cast<std::streamoff>(remaining_ - remaining), std::ios::cur);
  remaining_ = remaining;
}

void InputFile::require(std::uint64_t bytes) const {
  if (bytes <= remaining_) return;
  fail<InputError>("it is cut off: {} more bytes are needed, and {} are left", bytes, remaining_);
}

void InputFile::read(void* to, std::uint64_t bytes) {
  require(bytes);
  remaining_ -= bytes;
  if (!stream_.read(static_cast<char*>(to), static_cast<std::streamsize>(bytes)))
    fail<InputError>("{}", stream_.eof() ? "it is cut off" : std::strerror(errno));
}

std::string InputFile::read(std::uint64_t bytes) {
  require(bytes);
  std::string text(bytes, 0);
  read(text.data(), bytes);
  return text;
}

std::string read_bytes(const fs::path& path, std::int64_t limit) {
  InputFile file(path);
  if (std::cmp_greater(file.remaining(), limit))
    fail<InputError>("it has {} bytes, and the limit is {} MiB", file.remaining(), limit >> 20);
  return file.read(file.remaining());
}

bool is_file(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

std::string first_bytes(const fs::path& path, std::int64_t limit) {
  if (!is_file(path)) return "";
  std::string bytes(limit, 0);
  bytes.resize(std::ifstream(path).read(bytes.data(), limit).gcount());
  return bytes;
}

std::uint32_t checksum(std::string_view bytes, std::uint32_t before) {
  if (bytes.empty()) return before;
  return crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

void sync_to_disk(const fs::path& path) {
  const detail::FileDescriptor file(path, O_RDONLY);
  // EINVAL comes from file systems that cannot sync a folder.
  if (file.number < 0 || (fsync(file.number) != 0 && errno != EINVAL))
    fail("cannot write {}: {}", path.string(), std::strerror(errno));
}

FolderLock::FolderLock(const fs::path& folder) : folder_(folder, O_RDONLY | O_DIRECTORY) {
  for (int attempt = 0; attempt < 50 && !is_held_; ++attempt) {
    if (attempt > 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    is_held_ = flock(folder_.number, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
  }
}

AtomicFile::AtomicFile(const fs::path& path)
    : OutputFile(fmt::format("{}.{:08x}.partial", path.string(), std::random_device()()), path) {}

AtomicFile::~AtomicFile() { unlink(path_.c_str()); }

void AtomicFile::commit() {
  check(fsync(file_.number) == 0 && rename(path_.c_str(), name_.c_str()) == 0);
}

void write_atomically(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

void check_output(const Output& output, const std::vector<fs::path>& inputs) {
  std::error_code error;
  if (!fs::exists(fs::symlink_status(output.path, error))) return;
  const std::string name = printable(output.path.string());
  for (const fs::path& input : inputs) {
    for (fs::path path = fs::canonical(input, error); path.has_relative_path();
         path = path.parent_path()) {
      if (!fs::equivalent(path, output.path, error)) continue;
      fail<InputError>("{} is an input, and would be replaced; give another {}", name, output.flag);
    }
  }
  if (output.is_replaceable || fs::file_size(output.path, error) == 0) return;
  fail<InputError>("{} exists, and is not {}; move it, or give another {}", name, output.kind,
                   output.flag);
}

void check_writable(const std::string& flag, const fs::path& file) {
  fs::path existing = fs::absolute(file).parent_path();
  for (std::error_code error; !fs::exists(fs::symlink_status(existing, error));)
    existing = existing.parent_path();
  if (access((existing / ".").c_str(), W_OK | X_OK) == 0) return;
  const std::string cause = std::strerror(errno);
  fail<InputError>("cannot write {}: {}; give another {}", printable(file.string()), cause, flag);
}

bool has_signature(const fs::path& path, std::string_view text) {
  return first_bytes(path, 1 << 16).find(text) != std::string::npos;
}

}  // namespace weft::io

namespace weft::detail {

FileDescriptor::FileDescriptor(const fs::path& path, int flags)
    : number(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}

FileDescriptor::~FileDescriptor() { close(number); }

OutputFile::OutputFile(const fs::path& path, fs::path name)
    : path_(path), name_(std::move(name)), file_(path, O_WRONLY | O_CREAT | O_EXCL) {
  if (file_.number < 0)
    fail<InputError>("cannot create {}: {}", name_.string(), std::strerror(errno));
}

OutputFile::OutputFile(const fs::path& path, std::int64_t kept)
    : path_(path), name_(path), file_(path, O_WRONLY | O_CREAT | O_APPEND) {
  if (file_.number < 0 || ftruncate(file_.number, kept) != 0)
    fail<InputError>("cannot write {}: {}", name_.string(), std::strerror(errno));
}

void OutputFile::check(bool succeeded) const {
  if (!succeeded) fail("cannot write {}: {}", name_.string(), std::strerror(errno));
}

void OutputFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file_.number, bytes.data(), bytes.size());
    check(written >= 0 || errno == EINTR);
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

void OutputFile::lock() const { flock(file_.number, LOCK_EX); }

bool OutputFile::is_locked(const fs::path& path) {
  const FileDescriptor file(path, O_RDONLY);
  return flock(file.number, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

}  // namespace weft::detail
