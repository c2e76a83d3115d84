// A frame is its length in 8 bytes, and then itself. One of no length is the pulse.
#include "dist/elastic/channel.h"

#include <sys/socket.h>

#include <array>

namespace weft::dist {
namespace {

constexpr std::size_t longest_from_stranger = 2048;

bool is_passing(ssize_t count) { return count < 0 && (errno == EAGAIN || errno == EINTR); }

}  // namespace

void Channel::trust(Clock::duration patience) { pulse_ = patience / 8; }

void Channel::send(std::string frame) {
  if (!is_open()) return;
  if (frame.size() < 1 << 16) {
    leaving_.push_back(framed(frame));
  } else {
    leaving_.push_back(packed<std::uint64_t>(frame.size()));
    leaving_.push_back(std::move(frame));
  }
  write();
}

std::string Channel::take() {
  std::string frame = std::move(arrived_.front());
  arrived_.pop_front();
  return frame;
}

void Channel::pump() {
  // There is a bound, so that one fast sender does not starve the others.
  for (int reads = 0; reads < 256 && is_open() && read();) ++reads;
  if (!is_open()) return;
  if (pulse_ && is_flushed() && Clock::now() - last_sent_ >= *pulse_)
    leaving_.push_back(framed(""));
  write();
}

pollfd Channel::interest() const {
  return {socket_.number(), static_cast<short>(is_flushed() ? POLLIN : POLLIN | POLLOUT), 0};
}

/// A failure is left for `read` to find, after what the other end said last.
void Channel::write() {
  while (!is_flushed()) {
    const std::string_view rest = std::string_view(leaving_.front()).substr(written_);
    const ssize_t count = ::send(socket_.number(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0) return;
    last_sent_ = Clock::now();
    written_ += count;
    if (written_ < leaving_.front().size()) continue;
    leaving_.pop_front();
    written_ = 0;
  }
}

/// Returns whether there may be more.
bool Channel::read() {
  std::array<char, 1 << 16> piece;
  const std::uint64_t wanted = length_.value_or(sizeof(std::uint64_t));
  const ssize_t count =
      recv(socket_.number(), piece.data(), std::min(piece.size(), wanted - partial_.size()), 0);
  if (count <= 0) {
    if (!is_passing(count)) socket_ = Socket();
    return false;
  }
  last_heard_ = Clock::now();
  partial_.append(piece.data(), count);
  if (partial_.size() < wanted) return true;

  std::string whole = std::exchange(partial_, {});
  if (std::exchange(length_, std::nullopt)) {
    arrived_.push_back(std::move(whole));
    return pulse_.has_value();  // a stranger's first frame decides what it may send
  }
  std::uint64_t length = 0;
  std::memcpy(&length, whole.data(), sizeof length);
  if (length > 0) length_ = length;
  if (!pulse_ && length > longest_from_stranger) socket_ = Socket();
  return true;
}

void wait_a_moment(std::vector<pollfd> interests) { poll(interests.data(), interests.size(), 20); }

}  // namespace weft::dist
