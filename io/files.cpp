#include "io/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <random>

#include "tensor/fail.h"

namespace weft::io {

OutputFile::OutputFile(const std::filesystem::path& path) : OutputFile(path, path) {}

OutputFile::OutputFile(std::filesystem::path path, std::filesystem::path name)
    : path_(std::move(path)),
      name_(std::move(name)),
      descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0)
    fail<InputError>("cannot create {}: {}", name_.string(), std::strerror(errno));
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

}  // namespace weft::io
