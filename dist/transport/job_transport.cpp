#include "dist/transport/job_transport.h"

#include <numeric>

#include "dist/transport/gloo_mesh.h"
#include "dist/transport/peer_monitor.h"
#include "dist/transport/shared_memory.h"

namespace weft::dist {
namespace {

using std::chrono::milliseconds;

/// What a group shares with those that are split from it.
struct Connections {
  Connections(const RankEnv& job, Rendezvous& rendezvous, milliseconds usual_timeout)
      : timeout(usual_timeout),
        mesh(job, rendezvous, timeout),
        monitor(job, rendezvous, mesh.host(), timeout) {}

  milliseconds timeout;
  GlooMesh mesh;
  PeerMonitor monitor;
};

class JobTransport final : public Transport {
 public:
  JobTransport(std::shared_ptr<Connections> connections, std::vector<int> ranks, int job_rank,
               std::uint32_t group_id, bool is_subgroup)
      : connections_(std::move(connections)),
        group_id_(group_id),
        is_subgroup_(is_subgroup),
        progress_(connections_->monitor.track(group_id)) {
    job_ranks = std::move(ranks);
    rank = static_cast<int>(std::ranges::find(job_ranks, job_rank) - job_ranks.begin());
    memory_ = SharedMemory::set_up(*this, Clock::now() + connections_->timeout);
  }

  std::unique_ptr<Transport> split(std::vector<int> ranks, std::uint32_t group_id) const {
    for (int& member : ranks) member = job_ranks[member];
    return std::make_unique<JobTransport>(connections_, std::move(ranks), job_ranks[rank], group_id,
                                          /*is_subgroup=*/true);
  }

  void exchange(const Outgoing& out, const Incoming& in, Clock::time_point deadline) override {
    PeerMonitor& monitor = connections_->monitor;
    monitor.throw_if_failed();
    const auto number = static_cast<std::uint32_t>(++*progress_);
    const std::optional<Stall> stall =
        memory_ ? memory_->exchange(out, in, deadline, monitor)
                : connections_->mesh.exchange(job_ranks, std::uint64_t{group_id_} << 32 | number,
                                              out, in, deadline);
    if (stall) {
      const std::string cause = monitor.diagnose(*stall, group_id_, job_ranks);
      connections_->mesh.close();
      throw PeerLost(cause);
    }
    ++*progress_;
  }

  bool allows_forwarding() const override { return true; }
  Incoming shared_buffers() const override { return memory_ ? memory_->buffers() : Incoming(); }

  void set_urgent(bool on) override {
    if (connections_ && !memory_) connections_->mesh.set_urgent(on);
  }

  bool needs_final_barrier() const override {
    return !is_subgroup_ || connections_.use_count() <= 1;
  }

  void close() override {
    memory_ = nullptr;
    connections_ = nullptr;
  }

 private:
  std::shared_ptr<Connections> connections_;
  std::uint32_t group_id_;
  bool is_subgroup_;
  std::shared_ptr<PeerMonitor::Progress> progress_;
  std::unique_ptr<SharedMemory> memory_;  // null if the group uses TCP
};

}  // namespace

std::unique_ptr<Transport> connect_job(const RankEnv& job, Rendezvous& rendezvous,
                                       std::uint32_t group_id, milliseconds timeout) {
  std::vector<int> ranks(job.size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return std::make_unique<JobTransport>(std::make_shared<Connections>(job, rendezvous, timeout),
                                        std::move(ranks), job.rank, group_id,
                                        /*is_subgroup=*/false);
}

std::unique_ptr<Transport> split_job_transport(const Transport& parent,
                                               const std::vector<int>& ranks,
                                               std::uint32_t group_id) {
  return dynamic_cast<const JobTransport&>(parent).split(ranks, group_id);
}

}  // namespace weft::dist
