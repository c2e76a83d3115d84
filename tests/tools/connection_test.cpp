// The framed connections under the rendezvous and the elastic workers, all on loopback.
#include "dist/transport/connection.h"

#include <fcntl.h>
#include <unistd.h>

#include <set>

#include "tests/support/support.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;
using dist::Clock;
using dist::Connection;

Clock::time_point soon() { return Clock::now() + 30s; }

struct Server {
  dist::EventLoop loop;
  dist::Listener listener{loop, {dist::Address{"127.0.0.1", 0}}};
  std::vector<std::string> hellos;
  Connection accepted;

  Connection client(const std::string& hello) {
    Connection connection(loop, {dist::Address{"127.0.0.1", listener.port()}});
    connection.trust();
    connection.send(hello);
    return connection;
  }

  bool serve_until(const std::function<bool()>& condition) {
    return loop.poll_until(soon(), [&] {
      listener.accept([&](Connection& connection, const std::string& hello) {
        hellos.push_back(hello);
        accepted = std::move(connection);
      });
      return condition();
    });
  }
};

std::set<int> inheritable_descriptors() {
  std::set<int> all;
  for (int descriptor = 0; descriptor < 1024; ++descriptor) {
    if (fcntl(descriptor, F_GETFD) == 0) all.insert(descriptor);
  }
  return all;
}

}  // namespace

TEST_CASE("frames of any size arrive in order, even after the sender has closed") {
  const std::set<int> before = inheritable_descriptors();
  Server server;
  Connection client = server.client("hello");
  REQUIRE(server.serve_until([&] { return server.accepted.is_open(); }));
  CHECK(inheritable_descriptors() == before);
  CHECK(server.accepted.remote_host().empty());

  server.accepted.trust();
  const std::vector<std::string> frames{"", "a", std::string(5 << 20, 'b'), "c"};
  for (const std::string& frame : frames) client.send(frame);
  client.flush(soon());
  client.close();
  REQUIRE(server.loop.poll_until(soon(), [&] { return !server.accepted.is_open(); }));
  for (const std::string& frame : frames) CHECK((server.accepted.receive() == frame));
  CHECK_FALSE(server.accepted.receive());
}

TEST_CASE("a frame over the limit closes the connection") {
  Server server;
  const Connection too_long = server.client(std::string(2049, 'x'));
  CHECK(server.serve_until([&] { return !too_long.is_open() || !server.hellos.empty(); }));
  CHECK(server.hellos.empty());

  Connection client = server.client(std::string(2048, 'x'));
  REQUIRE(server.serve_until([&] { return server.accepted.is_open(); }));
  server.accepted.trust(10);
  client.send("eleven byte");
  CHECK_FALSE(server.accepted.receive(soon()));
  CHECK_FALSE(server.accepted.is_open());
}

TEST_CASE("more unread frames than the limit close the connection") {
  Server server;
  Connection client = server.client("hello");
  REQUIRE(server.serve_until([&] { return server.accepted.is_open(); }));
  server.accepted.trust(10, 2);
  for (int round = 0; round < 3; ++round) {
    for (const char* frame : {"a", "b"}) client.send(frame);
    for (const char* frame : {"a", "b"}) CHECK((server.accepted.receive(soon()) == frame));
  }
  for (const char* frame : {"a", "b", "c"}) client.send(frame);
  REQUIRE(server.loop.poll_until(soon(), [&] { return !server.accepted.is_open(); }));
  for (const char* frame : {"a", "b"}) CHECK((server.accepted.receive() == frame));
  CHECK_FALSE(server.accepted.receive());
}

TEST_CASE("a listener evicts the oldest of too many silent clients") {
  Server server;
  std::deque<Connection> silent;
  for (int count = 0; count <= dist::most_ranks; ++count) {
    silent
        .emplace_back(server.loop,
                      dist::Endpoint{dist::Address{"127.0.0.1", server.listener.port()}})
        .trust();
    REQUIRE(server.serve_until([&] { return silent.back().has_connected(); }));
  }
  CHECK(server.serve_until([&] { return !silent.front().is_open(); }));
  CHECK(silent[1].is_open());
}

TEST_CASE("heartbeats count as signs of life, and are not frames") {
  Server server;
  Connection client = server.client("hello");
  REQUIRE(server.serve_until([&] { return server.accepted.is_open(); }));
  server.accepted.trust();
  client.start_heartbeats(80ms);
  const Clock::time_point later = Clock::now() + 50ms;
  CHECK(server.loop.poll_until(soon(), [&] { return server.accepted.last_heard() > later; }));
  CHECK_FALSE(server.accepted.receive());
}

}  // namespace weft::test
