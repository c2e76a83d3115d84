#include "dist/transport/connection.h"

#define ASIO_NO_DEPRECATED
#define ASIO_DISABLE_VISIBILITY  // a program may use another version of Asio
#include <asio/executor_work_guard.hpp>
#include <asio/generic/stream_protocol.hpp>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/ip/v6_only.hpp>
#include <asio/local/stream_protocol.hpp>
#include <asio/post.hpp>
#include <asio/read.hpp>
#include <asio/write.hpp>
#include <thread>

namespace weft::dist {
namespace {

using namespace std::chrono_literals;
using asio::ip::tcp;

using Executor = asio::io_context::executor_type;
using Protocol = asio::generic::stream_protocol;  // TCP or Unix
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

constexpr std::uint64_t heartbeat = UINT64_MAX;  // in place of a frame's length
constexpr std::uint64_t max_untrusted_bytes = 2048;
/// Asio does not set close-on-exec, and setting it later would race with a fork. So descriptors are
/// created here, and then assigned to Asio's sockets.
constexpr int socket_flags = SOCK_CLOEXEC | SOCK_NONBLOCK;

int new_socket(int family) { return socket(family, SOCK_STREAM | socket_flags, 0); }

std::vector<Protocol::endpoint> resolve(asio::io_context& io, const Endpoint& endpoint,
                                        Clock::time_point deadline) {
  // A leading zero byte makes the name abstract, so that it leaves no file behind.
  if (!endpoint.address)
    return {asio::local::stream_protocol::endpoint('\0' + endpoint.local_name.substr(0, 100))};
  const auto& [host, port] = *endpoint.address;
  for (;; std::this_thread::sleep_for(50ms)) {  // a new machine's name may be slow to reach DNS
    asio::error_code error;
    std::vector<Protocol::endpoint> all;
    for (const auto& entry :
         asio::ip::basic_resolver<tcp, Executor>(io).resolve(host, std::to_string(port), error))
      all.emplace_back(entry.endpoint());
    if (!error) return all;
    if (Clock::now() + 1s >= deadline) fail("cannot find the host '{}': {}", host, error.message());
  }
}

bool is_machine_name(const std::string& host) {
  return host != "localhost" && host.find(':') == std::string::npos &&
         host.find_first_not_of("0123456789.") != std::string::npos;
}

tcp::endpoint as_tcp(const Protocol::endpoint& endpoint) {
  tcp::endpoint result;
  std::memcpy(result.data(), endpoint.data(), std::min(endpoint.size(), result.capacity()));
  return result;
}

std::string host_of(const Protocol::endpoint& endpoint) {
  const int family = endpoint.protocol().family();
  if (family != AF_INET && family != AF_INET6) return "";
  asio::ip::address address = as_tcp(endpoint).address();
  if (address.is_v6() && address.to_v6().is_v4_mapped())
    address = asio::ip::make_address_v4(asio::ip::v4_mapped, address.to_v6());
  return address.is_loopback() ? "" : address.to_string();
}

bool is_same_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

}  // namespace

struct EventLoop::Context {
  asio::io_context io;
  asio::executor_work_guard<Executor> keeps_running{io.get_executor()};
};

EventLoop::EventLoop() : context_(std::make_unique<Context>()) {}

EventLoop::~EventLoop() = default;

void EventLoop::poll(Clock::duration longest_wait) {
  context_->io.run_one_for(longest_wait);
  // The bound lets the caller go on while a fast peer keeps sending.
  for (int events = 0; events < 16 * most_ranks && context_->io.poll_one() > 0;) ++events;
}

bool EventLoop::poll_until(Clock::time_point deadline, const std::function<bool()>& condition) {
  // One poll follows the deadline, in case this process was suspended until then.
  for (bool is_late = false; !condition(); poll()) {
    if (std::exchange(is_late, Clock::now() >= deadline)) return false;
  }
  return true;
}

void EventLoop::post(std::function<void()> task) { asio::post(context_->io, std::move(task)); }

struct Connection::State : std::enable_shared_from_this<State> {
  explicit State(EventLoop& owner)
      : loop(owner),
        socket(loop.context_->io),
        retry_timer(loop.context_->io),
        heartbeat_timer(loop.context_->io) {}

  /// A completion handler that keeps the state alive, and does nothing once it is closed.
  auto handler(auto body) {
    return [self = shared_from_this(), body = std::move(body)](const asio::error_code& error,
                                                               std::size_t /*bytes*/ = 0) {
      if (self->is_open && error != asio::error::operation_aborted) body(error);
    };
  }

  /// Replaces what the timer was waiting to do.
  void after(Timer& timer, Clock::duration delay, std::function<void()> action) {
    timer.expires_after(delay);
    timer.async_wait(handler([action = std::move(action)](const asio::error_code&) { action(); }));
  }

  /// Tries the addresses in turn, each for up to 5 seconds.
  void connect() {
    if (has_connected) return;
    const Protocol::endpoint& address = addresses[attempts++ % addresses.size()];
    const bool is_local = address.protocol().family() == AF_UNIX;
    asio::error_code failure;
    socket.close(failure);
    socket.assign(address.protocol(), new_socket(address.protocol().family()), failure);
    after(retry_timer, failure ? 50ms : 5s, [this] { connect(); });
    if (failure) return;
    socket.async_connect(address, handler([this, is_local](const asio::error_code& error) {
                           if (error || !start())
                             after(retry_timer, is_local ? 1ms : 50ms, [this] { connect(); });
                         }));
  }

  /// Returns whether the socket is connected to an acceptable peer.
  bool start() {
    asio::error_code error;
    local = socket.local_endpoint(error);
    remote = socket.remote_endpoint(error);
    // With nothing listening, TCP now and then connects a socket to itself.
    if (error || local == remote) return false;
    if (local.protocol().family() == AF_UNIX && !is_same_user(socket.native_handle())) return false;
    socket.set_option(tcp::no_delay(true), error);
    has_connected = true;
    last_heard = Clock::now();
    write();
    if (max_frame_bytes) read_frame();
    return true;
  }

  /// After an error it writes no more. Reading closes the connection, after the peer's last frames.
  void write() {
    if (!has_connected || outbox.empty() || std::exchange(is_writing, true)) return;
    asio::async_write(socket, asio::buffer(outbox.front()),
                      handler([this](const asio::error_code& error) {
                        if (error) return;
                        is_writing = false;
                        outbox.pop_front();
                        write();
                      }));
  }

  void send(std::string bytes) {
    outbox.push_back(std::move(bytes));
    write();
  }

  void send_heartbeats(Clock::duration interval) {
    after(heartbeat_timer, interval, [this, interval] {
      if (outbox.empty()) send(packed(heartbeat));
      send_heartbeats(interval);
    });
  }

  /// The buffer grows only as bytes arrive, and each piece counts as a sign of life.
  void read(std::uint64_t size, std::function<void(std::string)> then) {
    if (!is_open || !has_connected || std::exchange(is_reading, true)) return;
    const auto next_piece = [this, size](const asio::error_code& error, std::size_t done) {
      if (done > 0) last_heard = Clock::now();
      return error ? 0 : std::min<std::size_t>(size - done, 1 << 18);
    };
    asio::async_read(socket, asio::dynamic_buffer(incoming), next_piece,
                     handler([this, then = std::move(then)](const asio::error_code& error) {
                       is_reading = false;
                       error ? close() : then(std::exchange(incoming, {}));
                     }));
  }

  void read_frame() {
    read(sizeof(std::uint64_t), [this](const std::string& header) {
      const auto size = unpacked<std::uint64_t>(header);
      if (size == heartbeat) return read_frame();
      if (size > max_frame_bytes.value_or(max_untrusted_bytes) || inbox.size() >= max_queued_frames)
        return close();
      read(size, [this](std::string frame) {
        inbox.push_back(std::move(frame));
        if (max_frame_bytes) read_frame();
      });
    });
  }

  void close() {
    is_open = false;
    asio::error_code ignored;
    socket.close(ignored);
    retry_timer.cancel();
    heartbeat_timer.cancel();
  }

  EventLoop& loop;
  asio::basic_stream_socket<Protocol, Executor> socket;
  Timer retry_timer;
  Timer heartbeat_timer;
  std::vector<Protocol::endpoint> addresses;
  std::size_t attempts = 0;
  Protocol::endpoint local;
  Protocol::endpoint remote;

  bool is_open = true;
  bool has_connected = false;
  bool is_reading = false;
  bool is_writing = false;
  std::optional<std::uint64_t> max_frame_bytes;  // set by `trust`
  std::size_t max_queued_frames = SIZE_MAX;
  Clock::time_point last_heard = Clock::now();
  std::string incoming;
  std::deque<std::string> inbox;
  std::deque<std::string> outbox;
};

Connection::Connection(EventLoop& loop, const Endpoint& endpoint, Clock::time_point deadline)
    : state_(std::make_shared<State>(loop)) {
  state_->addresses = resolve(loop.context_->io, endpoint, deadline);
  state_->connect();
}

Connection& Connection::operator=(Connection&& other) noexcept {
  close();
  state_ = std::move(other.state_);
  return *this;
}

void Connection::trust(std::uint64_t max_frame_bytes, std::size_t max_queued_frames) {
  state_->max_queued_frames = max_queued_frames;
  state_->max_frame_bytes = max_frame_bytes;
  state_->read_frame();
}

void Connection::start_heartbeats(Clock::duration timeout) { state_->send_heartbeats(timeout / 8); }

void Connection::send(std::string frame) {
  if (frame.size() < 1 << 16) return send_bytes(framed(frame));
  send_bytes(packed<std::uint64_t>(frame.size()));  // apart, so that a large frame is not copied
  send_bytes(std::move(frame));
}

void Connection::send_bytes(std::string bytes) {
  if (is_open()) state_->send(std::move(bytes));
}

std::optional<std::string> Connection::receive() {
  if (!state_) return std::nullopt;
  if (state_->inbox.empty()) {
    state_->read_frame();
    return std::nullopt;
  }
  std::string frame = std::move(state_->inbox.front());
  state_->inbox.pop_front();
  return frame;
}

std::optional<std::string> Connection::receive(Clock::time_point deadline) {
  std::optional<std::string> frame = receive();
  if (!frame && is_open())
    state_->loop.poll_until(deadline, [&] { return (frame = receive()) || !is_open(); });
  return frame;
}

std::optional<std::string> Connection::receive_bytes(std::uint64_t size,
                                                     Clock::time_point deadline) {
  state_->read(size,
               [&inbox = state_->inbox](std::string all) { inbox.push_back(std::move(all)); });
  return receive(deadline);
}

bool Connection::wait_until_connected(Clock::time_point deadline) {
  if (!state_->loop.poll_until(deadline, [&] { return has_connected(); })) close();
  return is_open();
}

void Connection::flush(Clock::time_point deadline) {
  if (is_open()) state_->loop.poll_until(deadline, [&] { return is_flushed() || !is_open(); });
}

void Connection::close() {
  if (is_open()) state_->close();
}

bool Connection::is_open() const { return state_ && state_->is_open; }
bool Connection::has_connected() const { return state_ && state_->has_connected; }
bool Connection::is_flushed() const { return !state_ || state_->outbox.empty(); }
std::string Connection::local_host() const { return state_ ? host_of(state_->local) : ""; }
std::string Connection::remote_host() const { return state_ ? host_of(state_->remote) : ""; }

Clock::time_point Connection::last_heard() const {
  return state_ ? state_->last_heard : Clock::time_point();
}

struct Listener::State {
  State(asio::io_context& io, Protocol family) : acceptor(io), protocol(family) {}

  asio::basic_socket_acceptor<Protocol, Executor> acceptor;
  Protocol protocol;
  bool is_waiting = false;
};

Listener::Listener(EventLoop& loop, const Endpoint& endpoint, Clock::time_point deadline)
    : loop_(loop) {
  asio::io_context& io = loop.context_->io;
  Protocol::endpoint address = resolve(io, endpoint, deadline).front();
  // Other machines may know a name by another address than this one does: 127.0.1.1, on Debian.
  if (endpoint.address && is_machine_name(endpoint.address->host)) {
    const bool has_ipv6 = ::close(new_socket(AF_INET6)) == 0;
    address = tcp::endpoint(has_ipv6 ? tcp::v6() : tcp::v4(), endpoint.address->port);
  }
  state_ = std::make_shared<State>(io, address.protocol());
  auto& acceptor = state_->acceptor;
  try {
    const int descriptor = new_socket(address.protocol().family());
    if (descriptor < 0) throw std::system_error(errno, std::generic_category());
    acceptor.assign(address.protocol(), descriptor);
    if (address.protocol().family() == AF_INET6) acceptor.set_option(asio::ip::v6_only(false));
    acceptor.set_option(asio::socket_base::reuse_address(true));
    acceptor.bind(address);
    acceptor.listen();
  } catch (const std::system_error& error) {
    fail("cannot listen on {}: {}; it must be an address of this machine that no other job uses",
         endpoint.text(), error.code().message());
  }
}

Listener::~Listener() {
  asio::error_code ignored;
  state_->acceptor.close(ignored);
}

int Listener::port() const { return as_tcp(state_->acceptor.local_endpoint()).port(); }

void Listener::accept(const std::function<void(Connection&, const std::string&)>& handle,
                      Clock::duration timeout) {
  // Few are accepted at a time, so that a burst evicts no client before its first frame is read.
  for (int count = 0; count < 16; ++count) {
    const int descriptor =
        accept4(state_->acceptor.native_handle(), nullptr, nullptr, socket_flags);
    if (descriptor < 0) break;
    Connection client;
    client.state_ = std::make_shared<Connection::State>(loop_);
    client.state_->socket.assign(state_->protocol, descriptor);
    if (client.state_->start()) clients_.push_back({std::move(client), {}});
    if (clients_.size() > most_ranks) clients_.pop_front();
  }
  if (!std::exchange(state_->is_waiting, true)) {  // so that the next client ends a poll
    state_->acceptor.async_wait(asio::socket_base::wait_read,
                                [state = state_](asio::error_code) { state->is_waiting = false; });
  }
  for (auto& [connection, hello] : clients_) {
    if (!hello) hello = connection.receive();
    if (hello) handle(connection, *hello);
  }
  std::erase_if(clients_, [&](const Client& client) {
    return !client.connection.is_open() || Clock::now() - client.connection.last_heard() > timeout;
  });
}

}  // namespace weft::dist
