#include "dist/elastic/member.h"

#include <unistd.h>
#include <weft/autograd/factories.h>
#include <weft/dist/collectives.h>

#include "dist/collectives/long_timeout.h"
#include "dist/grad_sync/group_impl.h"

namespace weft::dist {
namespace {

using namespace std::chrono_literals;

/// Each bucket costs a few crossings of a slow link.
constexpr std::int64_t bucket_bytes = 64 << 20;

Endpoint coordinators_endpoint() {
  const std::string text = text_of(coordinator_variable);
  if (text.starts_with('@')) return {{}, text.substr(1)};
  return {Address::parse(coordinator_variable, text)};
}

}  // namespace

bool Member::is_expected() { return !text_of(coordinator_variable).empty(); }

Member::Member(Group own)
    : Membership(std::move(own)), endpoint_(coordinators_endpoint()), timeout_(usual_timeout()) {
  watch_.is_called_off = [this] { return line_->has_news(); };
  if (!call()) {
    fail<InputError>("no coordinator has answered on {} within {} s; give its --address",
                     endpoint_.text(), seconds_in(timeout_));
  }
}

Member::~Member() {
  if (std::uncaught_exceptions() > 0) return;
  tell({"bye"});
  line_->flush();
}

/// Returns whether a coordinator has welcomed this rank in time.
bool Member::call() {
  ++calls_;
  for (const auto deadline = Clock::now() + timeout_; Clock::now() < deadline;
       std::this_thread::sleep_for(50ms)) {
    Socket socket = Socket::connect(endpoint_, deadline);
    if (!socket.is_open()) break;
    open_door(socket);
    const Message hello{"hello",
                        {{"protocol", protocol_version},
                         {"job", fingerprint(text_of(job_variable))},
                         {"name", text_of(worker_variable)},
                         {"life", fmt::format("{} {}", text_of(meeting_variable), calls_)},
                         {"rank", group.rank()},
                         {"ranks", group.size()},
                         {"door", door_name_}}};
    line_ = std::make_unique<CoordinatorClient>(std::move(socket), hello, timeout_);
    const std::optional<Message> welcome = line_->receive();
    if (!welcome || welcome->kind != "welcome") continue;
    if (coordinator_ != 0 && welcome->facts.at("coordinator") != coordinator_)
      fail("a new coordinator has started on {}, so this worker must start anew too",
           endpoint_.text());
    coordinator_ = welcome->facts.at("coordinator");
    watch_.patience = std::chrono::milliseconds(welcome->facts.at("patience").get<std::int64_t>());
    const std::optional<Message> briefing = line_->receive();
    if (!briefing) continue;
    briefing_ = briefing->body;
    return true;
  }
  return false;
}

/// It is on the address by which this rank reaches the coordinator. On the coordinator's own
/// machine, that may be loopback, and the door is then wherever the coordinator's is.
void Member::open_door(const Socket& to_coordinator) {
  if (!endpoint_.address) {
    door_name_ = fmt::format("{}-{}-{}", endpoint_.local_name, getpid(), calls_);
    door_.reset();
    door_.emplace(Endpoint{{}, door_name_});
    return;
  }
  const std::string host = to_coordinator.own_host();
  door_.emplace(Endpoint{Address{host.empty() ? endpoint_.address->host : host, 0}});
  door_name_ = std::to_string(door_->socket().own_port());
}

Admission Member::enter(const std::string& terms, std::int64_t rounds) {
  const LongTimeout patience(group);  // a state may reach the ranks far apart
  while (true) {
    if (std::exchange(has_entered_, true)) {
      hang_up();
      lane_ = nullptr;
      if (!call()) fail("the coordinator on {} is gone", endpoint_.text());
    }
    line_->send({"enter", {{"terms", terms}, {"rounds", rounds}}});
    std::optional<Message> answer = line_->receive();
    if (all_reduce(tensor<std::int64_t>({answer ? 0 : 1}), group).item<int>() > 0) continue;
    roll = answer->facts.at("roll");
    if (answer->body.empty()) return {};
    return {unpack(std::move(answer->body)), answer->facts.at("is_copy")};
  }
}

void Member::give(const NamedTensors& state) {
  if (group.rank() == 0) line_->send({"give", Json::object(), pack(state)});
}

void Member::tell(const Message& note) {
  if (group.rank() == 0) line_->send(note);
}

void Member::await_end() {
  while (line_->receive()) continue;
}

CommitDecision Member::round(const RoundRequest& ballot, const Reduce& reduce) {
  CommitDecision verdict;
  line_->send({"arrive", ballot});
  while (const std::optional<Message> message = line_->receive()) {
    const Json& facts = message->facts;
    if (message->kind == "go") {
      if (!line_->has_news()) try_to_reduce(facts, reduce, verdict);
      continue;
    }
    verdict.kind =
        message->kind == "commit" ? CommitDecision::committed : CommitDecision::postponed;
    facts.at("ballots").get_to(verdict.ballots);
    facts.at("roll").get_to(verdict.roll);
    facts.at("must_give").get_to(verdict.must_give);
    return verdict;
  }
  lane_ = nullptr;
  return verdict;
}

void Member::try_to_reduce(const Json& go, const Reduce& reduce, CommitDecision& verdict) {
  Roster roster{coordinator_, go.at("generation"), go.at("place"), {}};
  for (const auto& [host, door] :
       go.at("doors").get<std::vector<std::pair<std::string, std::string>>>()) {
    roster.doors.push_back(
        endpoint_.address
            ? Endpoint{Address{host.empty() ? endpoint_.address->host : host, std::stoi(door)}}
            : Endpoint{{}, door});
  }
  const auto sent = [&] { return lane_ ? lane_->communicator().mesh().bytes_sent() : 0; };
  if (std::exchange(generation_, roster.generation) != roster.generation) lane_ = nullptr;
  const std::int64_t before = sent();
  bool has_reduced = true;
  watch_.silent.clear();
  try {
    if (const int size = static_cast<int>(roster.doors.size()); !lane_ && size > 1) {
      lane_ = std::make_shared<GroupImpl>(
          GlooTransport(std::make_shared<LaneWires>(*door_, roster, watch_), roster.place, size),
          InitOptions{.bucket_bytes = bucket_bytes}, 0);
    }
    reduce(lane_);
  } catch (const PeerLost&) {
    has_reduced = false;
  }
  verdict.bytes_sent += sent() - before;
  if (!has_reduced) lane_ = nullptr;  // so that the others need not wait to find out
  line_->send(
      {"vote", {{"attempt", go.at("attempt")}, {"yes", has_reduced}, {"silent", watch_.silent}}});
}

}  // namespace weft::dist
