#include "dist/launch/log_forwarder.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <thread>

#include "tensor/fail.h"

namespace weft::dist {
namespace {

// A line goes out in pieces if it is longer than this, or if the rank pauses in it.
constexpr std::chrono::seconds longest_pause{1};
constexpr std::size_t longest_line = 1 << 16;

/// The read end and the write end of a raw pseudo-terminal of the size of `model`. Neither is open
/// if `model` is not a terminal.
std::pair<Descriptor, Descriptor> terminal_like(int model) {
  constexpr int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
  Descriptor read_end(isatty(model) != 0 ? posix_openpt(flags) : -1);
  if (!read_end.is_open() || unlockpt(read_end.number()) != 0) return {};
  Descriptor write_end(open(ptsname(read_end.number()), flags));
  termios settings{};
  if (tcgetattr(write_end.number(), &settings) != 0) return {};
  cfmakeraw(&settings);
  tcsetattr(write_end.number(), TCSANOW, &settings);
  if (winsize size{}; ioctl(model, TIOCGWINSZ, &size) == 0)
    ioctl(write_end.number(), TIOCSWINSZ, &size);
  return {std::move(read_end), std::move(write_end)};
}

}  // namespace

struct LogForwarder::Stream {
  bool read_some() {
    if (!read_end.is_open()) return false;
    std::array<char, longest_line> piece;
    const ssize_t count = read(read_end.number(), piece.data(), piece.size());
    if (count == 0 || (count < 0 && errno != EAGAIN)) read_end = Descriptor();
    if (count <= 0) return false;
    pending.append(piece.data(), count);
    last_read = Clock::now();
    return true;
  }

  /// Returns an errno, or 0.
  int write_out(std::size_t count) {
    std::string text;
    for (const char letter : std::string_view(pending).substr(0, count)) {
      const bool ends_line = letter == '\n' || letter == '\r';
      if (!std::exchange(is_in_line, !ends_line) && !ends_line) text += label;
      text += letter;
    }
    pending.erase(0, count);
    for (std::string_view rest = text; !rest.empty();) {
      const ssize_t written = write(to, rest.data(), rest.size());
      if (written < 0 && errno != EAGAIN) return errno;
      if (pollfd full{to, POLLOUT, 0}; written < 0) poll(&full, 1, -1);
      rest.remove_prefix(std::max<ssize_t>(written, 0));
    }
    return 0;
  }

  int to;
  std::string label;
  Descriptor read_end;
  std::string pending = {};
  Clock::time_point last_read = {};
  bool is_in_line = false;
};

struct LogForwarder::Shared {
  void work() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    const auto is_open = [](const Stream& stream) { return stream.read_end.is_open(); };
    std::vector<pollfd> watched(streams.size());
    while (!is_ending && std::ranges::any_of(streams, is_open)) {
      std::ranges::transform(streams, watched.begin(), [](const Stream& stream) {
        return pollfd{stream.read_end.number(), POLLIN, 0};
      });
      poll(watched.data(), watched.size(), 50);
      for (Stream& stream : streams) forward(stream);
    }
    for (Stream& stream : streams) {
      // There is a bound, since a process that has left its rank's group may write for ever.
      for (int reads = 0; reads < 1024 && forward(stream);) ++reads;
      stream.read_end = Descriptor();
      forward(stream);
    }
  }

  /// Returns whether there may be more to read.
  bool forward(Stream& stream) {
    const bool has_read = stream.read_some();
    std::size_t count = stream.pending.find_last_of("\r\n") + 1;
    if (!stream.read_end.is_open() && !stream.label.empty() &&
        (count < stream.pending.size() || (count == 0 && stream.is_in_line)))
      stream.pending += '\n';
    if (!stream.read_end.is_open() || stream.pending.size() - count > longest_line ||
        Clock::now() - stream.last_read > longest_pause)
      count = stream.pending.size();
    if (const int failure = stream.write_out(count); failure != 0) {
      stream.read_end = Descriptor();
      stream.pending.clear();
      if (failure != EPIPE) error = failure;
    }
    return has_read;
  }

  std::vector<Stream> streams;
  std::atomic<bool> is_ending = false;
  std::atomic<int> error = 0;
};

std::pair<Descriptor, Descriptor> make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot make a pipe: {}", std::strerror(errno));
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

LogForwarder::LogForwarder() : shared_(std::make_shared<Shared>()) {}

Descriptor LogForwarder::add(int to, std::string label) {
  auto [read_end, write_end] = terminal_like(to);
  if (!read_end.is_open()) std::tie(read_end, write_end) = make_pipe();
  fcntl(read_end.number(), F_SETFL, O_NONBLOCK);
  shared_->streams.push_back({to, std::move(label), std::move(read_end)});
  return std::move(write_end);
}

void LogForwarder::start() {
  if (shared_->streams.empty()) return;
  std::packaged_task<void()> task([shared = shared_] { shared->work(); });
  done_ = task.get_future();
  std::thread(std::move(task)).detach();
}

bool LogForwarder::finish(std::chrono::milliseconds timeout) {
  shared_->is_ending = true;
  return !done_.valid() || done_.wait_for(timeout) == std::future_status::ready;
}

int LogForwarder::error() const { return shared_->error; }

}  // namespace weft::dist
