#include "dist/transport/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <memory>
#include <thread>
#include <vector>

namespace weft::dist {
namespace {

using namespace std::chrono_literals;

constexpr int socket_flags = SOCK_CLOEXEC | SOCK_NONBLOCK;

/// An address as the kernel has it.
struct Raw {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }

  /// Empty for loopback, and for what is no network address.
  std::string host() {
    std::array<char, NI_MAXHOST> text{};
    if (storage.ss_family == AF_UNIX) return "";
    getnameinfo(get(), size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    const std::string numeric = text.data();
    return numeric.starts_with("127.") || numeric == "::1" ? "" : numeric;
  }
};

std::vector<Raw> resolve(const Endpoint& endpoint) {
  std::vector<Raw> all;
  if (!endpoint.address) {  // an abstract name, which leaves no file behind
    sockaddr_un local{AF_UNIX, {}};
    endpoint.local_name.copy(local.sun_path + 1, sizeof local.sun_path - 1);
    std::memcpy(&all.emplace_back(Raw{{}, sizeof local}).storage, &local, sizeof local);
    return all;
  }
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const auto& [host, port] = *endpoint.address;
  if (const int status = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found))
    fail("cannot find the host '{}': {}", host, gai_strerror(status));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  for (; found != nullptr; found = found->ai_next)
    std::memcpy(&all.emplace_back(Raw{{}, found->ai_addrlen}).storage, found->ai_addr,
                found->ai_addrlen);
  return all;
}

/// A new machine's name may be slow to spread.
std::vector<Raw> resolve(const Endpoint& endpoint, Clock::time_point deadline) {
  for (;; std::this_thread::sleep_for(50ms)) {
    try {
      return resolve(endpoint);
    } catch (const Error&) {
      if (Clock::now() + 1s >= deadline) throw;
    }
  }
}

bool is_a_machines_name(const std::string& host) {
  return host != "localhost" && host.find(':') == std::string::npos &&
         host.find_first_not_of("0123456789.") != std::string::npos;
}

void turn_on(const Socket& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.number(), level, option, &on, sizeof on);
}

}  // namespace

std::chrono::milliseconds time_until(Clock::time_point deadline) {
  return std::max(0ms, std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()));
}

Descriptor::~Descriptor() {
  if (is_open()) close(number_);
}

Socket Socket::listen(const Endpoint& endpoint, Clock::time_point deadline) {
  Raw raw = resolve(endpoint, deadline).front();
  // Other machines may know a name by another address than this one does: 127.0.1.1, on Debian.
  if (endpoint.address && is_a_machines_name(endpoint.address->host)) {
    const bool has_ipv6 = Descriptor(::socket(AF_INET6, SOCK_STREAM | socket_flags, 0)).is_open();
    raw = resolve({Address{has_ipv6 ? "::" : "0.0.0.0", endpoint.address->port}}).front();
  }
  Socket socket(::socket(raw.storage.ss_family, SOCK_STREAM | socket_flags, 0));
  const int off = 0;
  setsockopt(socket.number(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  turn_on(socket, SOL_SOCKET, SO_REUSEADDR);
  if (bind(socket.number(), raw.get(), raw.size) != 0 ||
      ::listen(socket.number(), SOMAXCONN) != 0) {
    fail("cannot listen on {}: {}; it must be an address of this machine that no other job uses",
         endpoint.text(), std::strerror(errno));
  }
  return socket;
}

Socket Socket::connect(const Endpoint& endpoint, Clock::time_point deadline) {
  std::vector<Raw> candidates = resolve(endpoint, deadline);
  do {
    for (Raw& raw : candidates) {
      Socket socket(::socket(raw.storage.ss_family, SOCK_STREAM | socket_flags, 0));
      if (::connect(socket.number(), raw.get(), raw.size) != 0 && errno != EINPROGRESS) continue;
      if (!socket.wait_for(POLLOUT, std::min(deadline, Clock::now() + 5s))) continue;
      Raw own;
      Raw other;
      getsockname(socket.number(), own.get(), &own.size);
      if (getpeername(socket.number(), other.get(), &other.size) != 0 ||
          socket.is_with_other_user())
        continue;
      // With nothing listening, TCP now and then connects a socket to itself.
      if (own.size == other.size && std::memcmp(own.get(), other.get(), own.size) == 0) continue;
      turn_on(socket, IPPROTO_TCP, TCP_NODELAY);
      return socket;
    }
    std::this_thread::sleep_for(endpoint.address ? 50ms : 1ms);
  } while (Clock::now() < deadline);
  return {};
}

Socket Socket::accept() const {
  Socket socket(accept4(number(), nullptr, nullptr, socket_flags));
  if (!socket.is_open() || socket.is_with_other_user()) return {};
  turn_on(socket, IPPROTO_TCP, TCP_NODELAY);
  return socket;
}

bool Socket::is_with_other_user() const {
  Raw own;
  getsockname(number(), own.get(), &own.size);
  if (own.storage.ss_family != AF_UNIX) return false;
  ucred other{};
  socklen_t size = sizeof other;
  return getsockopt(number(), SOL_SOCKET, SO_PEERCRED, &other, &size) != 0 ||
         other.uid != geteuid();
}

bool Socket::wait_for(short event, Clock::time_point deadline) const {
  do {
    pollfd wanted{number(), event, 0};
    if (poll(&wanted, 1, static_cast<int>(std::min(time_until(deadline), 1000ms).count())) > 0)
      return true;
  } while (Clock::now() < deadline);
  return false;
}

bool Socket::send(std::string_view bytes, Clock::time_point deadline) const {
  while (!bytes.empty()) {
    if (!wait_for(POLLOUT, deadline)) return false;
    const ssize_t count = ::send(number(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN && errno != EINTR) return false;
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return true;
}

bool Socket::receive(std::string& bytes, std::size_t size, Clock::time_point deadline) const {
  std::array<char, 4096> piece{};
  while (bytes.size() < size) {
    if (!wait_for(POLLIN, deadline)) return false;
    const ssize_t count =
        recv(number(), piece.data(), std::min(piece.size(), size - bytes.size()), 0);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) return false;
    bytes.append(piece.data(), std::max<ssize_t>(count, 0));
  }
  return true;
}

bool Socket::has_closed() const { return wait_for(POLLRDHUP, Clock::now()); }

std::string Socket::own_host() const {
  Raw raw;
  return getsockname(number(), raw.get(), &raw.size) == 0 ? raw.host() : "";
}

int Socket::own_port() const {
  Raw raw;
  getsockname(number(), raw.get(), &raw.size);
  return ntohs(reinterpret_cast<sockaddr_in*>(raw.get())->sin_port);  // IPv6 has it there too
}

std::string Socket::other_host() const {
  Raw raw;
  return getpeername(number(), raw.get(), &raw.size) == 0 ? raw.host() : "";
}

}  // namespace weft::dist
