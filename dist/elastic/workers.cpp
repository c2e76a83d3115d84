#include <weft/autograd/factories.h>
#include <weft/dist/collectives.h>

#include <numeric>

#include "dist/elastic/member.h"
#include "dist/grad_sync/group_impl.h"

namespace weft::dist {
namespace {

/// Workers that are parts of one group. If a reduction fails on any rank, the vote after it fails
/// on all.
class Fixed final : public Membership {
 public:
  Fixed(const Group& world, int ranks_each, Source where)
      : Membership(world.split(world.rank() / ranks_each, where)),
        lane_(GroupImpl::of(world.split(world.rank() % ranks_each, where))),
        aside_(GroupImpl::of(world.split(world.rank() % ranks_each, where))) {
    roll = {world.rank() / ranks_each, world.size() / ranks_each};
  }

  Admission enter(const std::string& terms, std::int64_t /*rounds*/) override {
    all_gather(aside_, terms, "");
    if (roll.place == 0) return {};
    return {unpack(std::move(all_gather(aside_, "take the first worker's state", "").front()))};
  }

  void give(const NamedTensors& state) override {
    if (aside_) all_gather(aside_, "take the first worker's state", pack(state));
  }

  CommitDecision round(const RoundRequest& ballot, const Reduce& reduce) override {
    const std::int64_t before = bytes_sent();
    reduce(lane_);
    CommitDecision verdict{CommitDecision::committed, {}, roll};
    const std::string call =
        fmt::format("commit round {}, of step {}", ballot.rounds + 1, ballot.step);
    for (int place = 0; std::string & theirs : all_gather(lane_, call, Message{"", ballot}.frame()))
      verdict.ballots[place++] = Message::of(std::move(theirs)).facts;
    verdict.bytes_sent = bytes_sent() - before;
    return verdict;
  }

  std::map<int, NamedTensors> collect(const NamedTensors& own) override {
    std::map<int, NamedTensors> all;
    for (int place = 0; std::string & theirs : all_gather(aside_, "collect the states", pack(own)))
      all[place++] = unpack(std::move(theirs));
    return all;
  }

 private:
  std::int64_t bytes_sent() const { return lane_ ? lane_->communicator().mesh().bytes_sent() : 0; }

  static std::vector<std::string> all_gather(const std::shared_ptr<GroupImpl>& lane,
                                             const std::string& what, const std::string& own) {
    if (!lane) return {own};
    std::vector<std::string> all;
    for (const auto& bytes : lane->communicator().all_gather_bytes(
             {what, "a meeting of the workers"}, std::as_bytes(std::span(own))))
      all.emplace_back(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return all;
  }

  std::shared_ptr<GroupImpl> lane_;
  std::shared_ptr<GroupImpl> aside_;  // the same ranks, for calls while a round is under way
};

}  // namespace

void Membership::adopt(CommitDecision& verdict) {
  const Tensor own =
      tensor<std::int64_t>({verdict.kind == CommitDecision::fenced ? 1 : 0, verdict.bytes_sent});
  const auto all = all_reduce(own, group).to_vector<std::int64_t>();
  if (all[0] > 0) verdict = {};
  verdict.bytes_sent = all[1];
  if (verdict.kind != CommitDecision::fenced) roll = verdict.roll;
}

Workers::Workers() : assembly_(std::make_shared<Fixed>(Group(), 1, Source::current())) {}

Workers::Workers(const Group& world, std::optional<int> ranks_each, Source where) {
  if (Member::is_expected()) {
    if (ranks_each.value_or(world.size()) != world.size()) {
      fail<InputError>("Workers: each is to have {} ranks, but --worker-ranks is {}", *ranks_each,
                       world.size());
    }
    assembly_ = std::make_shared<Member>(world);
    return;
  }
  const int each = ranks_each.value_or(1);
  if (each < 1 || world.size() % each != 0)
    fail<InputError>("Workers: {} ranks cannot be divided into workers of {} each", world.size(),
                     each);
  assembly_ = std::make_shared<Fixed>(world, each, where);
}

const Group& Workers::group() const { return assembly_->group; }

int Workers::count() const { return assembly_->roll.count; }

int Workers::place() const { return assembly_->roll.place; }

Share Workers::share(std::int64_t items) const {
  if (items < 0) fail("share: the count must not be negative, got {}", items);
  const std::vector<std::int64_t> shares = even_shares(items, count());
  const std::int64_t first = std::reduce(shares.begin(), shares.begin() + place());
  const Share own = group().share(shares[place()]);
  return {first + own.begin, first + own.end};
}

}  // namespace weft::dist
