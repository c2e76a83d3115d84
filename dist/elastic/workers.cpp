#include <weft/autograd/factories.h>
#include <weft/dist/collectives.h>

#include <fstream>

#include "dist/elastic/elastic_membership.h"
#include "dist/group_impl.h"
#include "dist/launch/verified_run.h"

namespace weft::dist {
namespace {

/// Workers that are subgroups of one group. If a reduction fails on any rank, the all-gather after
/// it fails on all, so no rank commits.
class FixedMembership final : public Membership {
 public:
  FixedMembership(const Group& world, int ranks_each, Source where)
      : Membership(world.split(world.rank() / ranks_each, where)),
        outer_group_(GroupImpl::of(world.split(world.rank() % ranks_each, where))),
        state_group_(GroupImpl::of(world.split(world.rank() % ranks_each, where))) {
    position = {world.rank() / ranks_each, world.size() / ranks_each};
  }

  JoinReply join(const JoinRequest& request) override {
    all_gather(state_group_, request.signature, "");
    if (position.index == 0) return {};
    return {
        unpack(std::move(all_gather(state_group_, "take the first worker's state", "").front()))};
  }

  void send_state(const NamedTensors& state) override {
    if (state_group_) all_gather(state_group_, "take the first worker's state", pack(state));
  }

  CommitDecision round(const RoundRequest& request, const Reduce& reduce) override {
    const std::int64_t before = bytes_sent_by(outer_group_);
    reduce(outer_group_);
    CommitDecision decision{CommitDecision::committed, {}, position};
    const std::string call =
        fmt::format("commit round {}, of step {}", request.rounds + 1, request.step);
    for (int index = 0;
         std::string & theirs : all_gather(outer_group_, call, Message{"", request}.frame()))
      decision.requests[index++] = Message::of(std::move(theirs)).fields;
    decision.bytes_sent = bytes_sent_by(outer_group_) - before;
    return decision;
  }

  std::map<int, NamedTensors> collect(const NamedTensors& own) override {
    std::map<int, NamedTensors> all;
    for (int index = 0;
         std::string & theirs : all_gather(state_group_, "collect the states", pack(own)))
      all[index++] = unpack(std::move(theirs));
    return all;
  }

 private:
  static std::vector<std::string> all_gather(const std::shared_ptr<GroupImpl>& ranks,
                                             const std::string& what, const std::string& own) {
    if (!ranks) return {own};
    return ranks->communicator().all_gather_bytes({what, "a synchronisation of the workers"}, own);
  }

  std::shared_ptr<GroupImpl> outer_group_;
  std::shared_ptr<GroupImpl> state_group_;  // the same ranks, for calls while a round is running
};

}  // namespace

Workers::Workers()
    : membership_(std::make_shared<FixedMembership>(Group(), 1, Source::current())) {}

Workers::Workers(const Group& world, std::optional<int> ranks_each, Source where) {
  if (!env_text(coordinator_variable).empty()) {
    if (ranks_each.value_or(world.size()) != world.size()) {
      fail<InputError>("Workers: each is to have {} ranks, but --worker-ranks is {}", *ranks_each,
                       world.size());
    }
    membership_ = std::make_shared<ElasticMembership>(world);
    return;
  }
  int each = ranks_each.value_or(1);
  // Several workers do not compute what one process does, but the ranks of a single worker do.
  if (const std::string folder = verify_folder(); !folder.empty()) {
    each = world.size();
    const std::ofstream note(folder + "/" + one_worker_file);
  }
  if (each < 1 || world.size() % each != 0)
    fail<InputError>("Workers: {} ranks cannot be divided into workers of {} each", world.size(),
                     each);
  membership_ = std::make_shared<FixedMembership>(world, each, where);
}

const Group& Workers::group() const { return membership_->group; }

int Workers::count() const { return membership_->position.count; }

int Workers::place() const { return membership_->position.index; }

Share Workers::share(std::int64_t items) const {
  const Share worker = even_share(items, count(), place());
  const Share own = group().share(worker.size());
  return {worker.begin + own.begin, worker.begin + own.end};
}

}  // namespace weft::dist

void weft::detail::Membership::synchronize(dist::CommitDecision& decision) {
  const Tensor own = tensor<std::int64_t>(
      {decision.kind == dist::CommitDecision::fenced ? 1 : 0, decision.bytes_sent});
  const auto all = dist::all_reduce(own, group).to_vector<std::int64_t>();
  if (all[0] > 0) decision = {};
  decision.bytes_sent = all[1];
  if (decision.kind != dist::CommitDecision::fenced) position = decision.position;
}
