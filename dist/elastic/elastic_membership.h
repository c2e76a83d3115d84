#pragma once

#include "dist/elastic/coordinator_client.h"
#include "dist/transport/elastic_transport.h"

namespace weft::dist {

/// One rank of an elastic worker. coordinator.h describes the protocol.
class ElasticMembership final : public Membership {
 public:
  /// Connects to the coordinator.
  explicit ElasticMembership(Group own);
  ~ElasticMembership() override;

  JoinReply join(const JoinRequest& request) override;
  void send_state(const NamedTensors& state) override;
  CommitDecision round(const RoundRequest& request, const Reduce& reduce) override;
  void disconnect() override { client_->close(); }
  std::map<int, NamedTensors> collect(const NamedTensors& own) override {
    return {{position.index, own}};
  }

  // For a program that exchanges more with its coordinator, as `weft train` does.

  const std::string& job_config() const { return job_config_; }
  /// Only a worker's first rank sends it.
  void report(const Message& message);
  Json instructions() const { return client_->instructions(); }
  /// Waits, and throws `JobEnded`. Returns if this worker is fenced off first.
  void await_end();

 private:
  bool connect();
  std::string listen();
  Endpoint endpoint_at(const std::string& host, const std::string& listener) const;
  std::int64_t reduce_and_vote(const Json& go, const Reduce& reduce);

  Endpoint endpoint_;
  std::chrono::milliseconds timeout_ = default_timeout();
  std::int64_t sessions_ = 0;
  bool has_joined_ = false;
  std::uint64_t coordinator_id_ = 0;
  std::string job_config_;
  std::unique_ptr<CoordinatorClient> client_;

  // While a round is running, these belong to its thread.
  EventLoop loop_;
  std::optional<Listener> listener_;
  FailureDetector detector_;
  std::int64_t generation_ = 0;
  std::shared_ptr<detail::GroupImpl> outer_group_;
};

}  // namespace weft::dist
