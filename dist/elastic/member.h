#pragma once

#include "dist/elastic/coordinator_client.h"
#include "dist/transport/elastic_transport.h"

namespace weft::dist {

/// One rank of an elastic worker. coordinator.h describes the other side.
class Member final : public Membership {
 public:
  /// Whether a launcher of elastic workers started this process.
  static bool is_expected();

  /// Says hello to the coordinator.
  explicit Member(Group own);
  ~Member() override;

  Admission enter(const std::string& terms, std::int64_t rounds) override;
  void give(const NamedTensors& state) override;
  CommitDecision round(const RoundRequest& ballot, const Reduce& reduce) override;
  void hang_up() override { line_->close(); }
  std::map<int, NamedTensors> collect(const NamedTensors& own) override {
    return {{roll.place, own}};
  }

  // For a program that has more to say to its coordinator, as `weft train` does.

  const std::string& briefing() const { return briefing_; }
  /// Only a worker's first rank is heard.
  void tell(const Message& note);
  Json order() const { return line_->order(); }
  /// Waits, and throws `JobEnded`. Returns if this worker is fenced off first.
  void await_end();

 private:
  bool call();
  void open_door(const Socket& to_coordinator);
  void try_to_reduce(const Json& go, const Reduce& reduce, CommitDecision& verdict);

  Endpoint endpoint_;
  std::chrono::milliseconds timeout_;
  std::int64_t calls_ = 0;
  bool has_entered_ = false;
  std::uint64_t coordinator_ = 0;
  std::string briefing_;
  std::optional<Door> door_;
  std::string door_name_;
  std::unique_ptr<CoordinatorClient> line_;

  // These belong to the thread that runs a round.
  Watch watch_;
  std::int64_t generation_ = 0;
  std::shared_ptr<GroupImpl> lane_;
};

}  // namespace weft::dist
