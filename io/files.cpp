#include "io/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cstring>
#include <fstream>
#include <random>
#include <thread>

#include "tensor/fail.h"
#include "tensor/on_exit.h"

namespace weft::io {

std::string read_bytes(const std::filesystem::path& path, std::int64_t most) {
  const int descriptor =
      open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // a pipe would wait
  if (descriptor < 0) fail<InputError>("{}", std::strerror(errno));
  const OnExit closing([&] { close(descriptor); });
  struct stat facts {};
  if (fstat(descriptor, &facts) != 0 || !S_ISREG(facts.st_mode))
    fail<InputError>("it is not a regular file");
  if (facts.st_size > most)
    fail<InputError>("it has {} bytes, and the limit is {} MiB", facts.st_size, most >> 20);
  std::string bytes(facts.st_size, 0);
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t got = read(descriptor, &bytes[done], bytes.size() - done);
    if (got < 0 && errno != EINTR) fail<InputError>("{}", std::strerror(errno));
    if (got == 0) bytes.resize(done);
    done += std::max<ssize_t>(got, 0);
  }
  return bytes;
}

bool is_file(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::is_regular_file(path, error);
}

std::string first_bytes(const std::filesystem::path& path, std::int64_t most) {
  if (!is_file(path)) return "";
  std::string bytes(most, 0);
  bytes.resize(std::ifstream(path).read(bytes.data(), most).gcount());
  return bytes;
}

std::uint32_t checksum(std::string_view bytes, std::uint32_t before) {
  if (bytes.empty()) return before;
  return crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

void sync_to_disk(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const OnExit closing([&] { close(descriptor); });
  // Some file systems cannot do this for a folder.
  if (descriptor < 0 || (fsync(descriptor) != 0 && errno != EINVAL))
    fail("cannot write {}: {}", path.string(), std::strerror(errno));
}

OutputFile::OutputFile(const std::filesystem::path& path) : OutputFile(path, path) {}

OutputFile::OutputFile(std::filesystem::path path, std::filesystem::path name)
    : path_(std::move(path)),
      name_(std::move(name)),
      descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0)
    fail<InputError>("cannot create {}: {}", name_.string(), std::strerror(errno));
}

OutputFile::OutputFile(const std::filesystem::path& path, std::int64_t kept)
    : path_(path),
      name_(path),
      descriptor_(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  if (descriptor_ >= 0 && ftruncate(descriptor_, kept) == 0) return;
  const int cause = errno;
  close(descriptor_);
  fail<InputError>("cannot write {}: {}", name_.string(), std::strerror(cause));
}

OutputFile::~OutputFile() { close(descriptor_); }

void OutputFile::check(bool succeeded) const {
  if (!succeeded) fail("cannot write {}: {}", name_.string(), std::strerror(errno));
}

void OutputFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    check(written >= 0 || errno == EINTR);
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

void OutputFile::lock() const { flock(descriptor_, LOCK_EX); }

bool OutputFile::is_locked(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool locked = flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(descriptor);
  return locked;
}

AtomicFile::AtomicFile(const std::filesystem::path& path)
    : OutputFile(fmt::format("{}.{:08x}.partial", path.string(), std::random_device()()), path) {}

AtomicFile::~AtomicFile() { unlink(path_.c_str()); }

void AtomicFile::commit() {
  check(fsync(descriptor_) == 0 && rename(path_.c_str(), name_.c_str()) == 0);
}

void write_whole(const std::filesystem::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

FolderLock::FolderLock(const std::filesystem::path& folder)
    : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  for (int attempt = 0; attempt < 50 && !is_held_; ++attempt) {
    if (attempt > 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    is_held_ = flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
  }
}

FolderLock::~FolderLock() { close(descriptor_); }

}  // namespace weft::io
