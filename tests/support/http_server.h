// An HTTP server on loopback, which answers one request for each connection.
#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <mutex>
#include <thread>

#include "tests/support/support.h"

namespace weft::test {

class HttpServer {
 public:
  /// `answer` takes the text of a request, and returns the bytes to send.
  explicit HttpServer(std::function<std::string(const std::string&)> answer)
      : answer_(std::move(answer)) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t size = sizeof address;
    REQUIRE(bind(listener_, reinterpret_cast<sockaddr*>(&address), size) == 0);
    REQUIRE(listen(listener_, 16) == 0);
    getsockname(listener_, reinterpret_cast<sockaddr*>(&address), &size);
    url_ = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
    thread_ = std::thread([this] {
      for (int client = 0; (client = accept(listener_, nullptr, nullptr)) >= 0; close(client))
        serve(client);
    });
  }
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer() {
    shutdown(listener_, SHUT_RDWR);
    thread_.join();
    close(listener_);
  }

  const std::string& url() const { return url_; }

  /// The number of requests so far that have this text.
  std::int64_t count(const std::string& text = "") const {
    const std::lock_guard lock(mutex_);
    return std::ranges::count_if(requests_, [&](const auto& one) { return one == has(text); });
  }

 private:
  void serve(int client) {
    std::string request;
    for (char letter = 0; !request.ends_with("\r\n\r\n"); request += letter) {
      if (read(client, &letter, 1) != 1) return;
    }
    const std::lock_guard lock(mutex_);
    requests_.push_back(request);
    const std::string response = answer_(request);
    send(client, response.data(), response.size(), MSG_NOSIGNAL);
  }

  std::function<std::string(const std::string&)> answer_;
  int listener_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  std::string url_;
  mutable std::mutex mutex_;
  std::vector<std::string> requests_;
  std::thread thread_;
};

}  // namespace weft::test
