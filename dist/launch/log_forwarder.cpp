#include "dist/launch/log_forwarder.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

namespace weft::dist {
namespace {

// A line goes out in pieces if it is longer than this, or if the rank pauses in it.
constexpr std::chrono::seconds longest_pause{1};
constexpr std::size_t longest_line = 1 << 16;

/// The outlet and the inlet of a terminal like `model`, which changes no byte. Neither is open if
/// there can be none.
std::pair<Descriptor, Descriptor> terminal_like(int model) {
  constexpr int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
  Descriptor outlet(isatty(model) != 0 ? posix_openpt(flags) : -1);
  if (!outlet.is_open() || unlockpt(outlet.number()) != 0) return {};
  Descriptor inlet(open(ptsname(outlet.number()), flags));
  termios settings{};
  if (tcgetattr(inlet.number(), &settings) != 0) return {};
  cfmakeraw(&settings);
  tcsetattr(inlet.number(), TCSANOW, &settings);
  if (winsize size{}; ioctl(model, TIOCGWINSZ, &size) == 0)
    ioctl(inlet.number(), TIOCSWINSZ, &size);
  return {std::move(outlet), std::move(inlet)};
}

}  // namespace

Descriptor LogForwarder::add(int to, std::string label) {
  auto [outlet, inlet] = terminal_like(to);
  if (!outlet.is_open()) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot make a pipe: {}", std::strerror(errno));
    outlet = Descriptor(ends[0]);
    inlet = Descriptor(ends[1]);
  }
  fcntl(outlet.number(), F_SETFL, O_NONBLOCK);
  shared_->streams.push_back({to, std::move(label), std::move(outlet)});
  return std::move(inlet);
}

void LogForwarder::start() {
  if (shared_->streams.empty()) return;
  std::packaged_task<void()> task([shared = shared_] { shared->work(); });
  done_ = task.get_future();
  std::thread(std::move(task)).detach();
}

bool LogForwarder::finish(std::chrono::milliseconds patience) {
  shared_->is_ending = true;
  return !done_.valid() || done_.wait_for(patience) == std::future_status::ready;
}

void LogForwarder::Shared::work() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  const auto is_open = [](const Stream& stream) { return stream.outlet.is_open(); };
  std::vector<pollfd> watched(streams.size());
  while (!is_ending && std::ranges::any_of(streams, is_open)) {
    std::ranges::transform(streams, watched.begin(), [](const Stream& stream) {
      return pollfd{stream.outlet.number(), POLLIN, 0};
    });
    poll(watched.data(), watched.size(), 50);
    for (Stream& stream : streams) pass_on(stream);
  }
  for (Stream& stream : streams) {
    // There is a bound, since a process that has left its rank's group may write for ever.
    for (int reads = 0; reads < 1024 && pass_on(stream);) ++reads;
    stream.outlet = Descriptor();
    pass_on(stream);
  }
}

/// Returns whether there may be more to read.
bool LogForwarder::Shared::pass_on(Stream& stream) {
  const bool has_read = stream.read_some();
  std::size_t count = stream.held.find_last_of("\r\n") + 1;
  if (!stream.outlet.is_open() && !stream.label.empty() &&
      (count < stream.held.size() || (count == 0 && stream.is_in_line)))
    stream.held += '\n';
  if (!stream.outlet.is_open() || stream.held.size() - count > longest_line ||
      Clock::now() - stream.last_read > longest_pause)
    count = stream.held.size();
  if (const int failure = stream.write_out(count); failure != 0) {
    stream.outlet = Descriptor();
    stream.held.clear();
    if (failure != EPIPE) error = failure;
  }
  return has_read;
}

bool LogForwarder::Stream::read_some() {
  if (!outlet.is_open()) return false;
  std::array<char, longest_line> piece;
  const ssize_t count = read(outlet.number(), piece.data(), piece.size());
  if (count == 0 || (count < 0 && errno != EAGAIN)) outlet = Descriptor();
  if (count <= 0) return false;
  held.append(piece.data(), count);
  last_read = Clock::now();
  return true;
}

int LogForwarder::Stream::write_out(std::size_t count) {
  std::string text;
  for (const char letter : std::string_view(held).substr(0, count)) {
    const bool ends_line = letter == '\n' || letter == '\r';
    if (!std::exchange(is_in_line, !ends_line) && !ends_line) text += label;
    text += letter;
  }
  held.erase(0, count);
  for (std::string_view rest = text; !rest.empty();) {
    const ssize_t written = write(to, rest.data(), rest.size());
    if (written < 0 && errno != EAGAIN) return errno;
    if (pollfd full{to, POLLOUT, 0}; written < 0) poll(&full, 1, -1);
    rest.remove_prefix(std::max<ssize_t>(written, 0));
  }
  return 0;
}

}  // namespace weft::dist
