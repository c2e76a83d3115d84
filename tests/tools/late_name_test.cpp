// A host whose name resolves only after a while, as under Kubernetes.
#include <dlfcn.h>
#include <netdb.h>

#include <atomic>

#include "dist/transport/connection.h"
#include "tests/support/support.h"

namespace {

std::atomic<int> failures_left = 0;

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int getaddrinfo(const char* host, const char* port, const addrinfo* hints,
                           addrinfo** found) {
  if (failures_left > 0 && failures_left-- > 0) return EAI_NONAME;
  const auto real = reinterpret_cast<decltype(&getaddrinfo)>(dlsym(RTLD_NEXT, "getaddrinfo"));
  return real(host, port, hints, found);
}

namespace weft::test {

TEST_CASE("the first rank waits for its own name to resolve, until its timeout") {
  const dist::Endpoint endpoint{dist::Address{"localhost", 0}};
  dist::EventLoop loop;
  failures_left = 3;
  CHECK(dist::Listener(loop, endpoint, dist::Clock::now() + std::chrono::minutes(1)).port() > 0);
  CHECK(failures_left == 0);
  failures_left = 1;
  CHECK(error_of([&] { dist::Listener(loop, endpoint, dist::Clock::now()); }) ==
        has("cannot find the host 'localhost'"));
}

}  // namespace weft::test
