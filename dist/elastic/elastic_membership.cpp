#include "dist/elastic/elastic_membership.h"

#include <unistd.h>
#include <weft/autograd/factories.h>
#include <weft/dist/collectives.h>

#include "dist/collectives/long_timeout.h"
#include "dist/group_impl.h"

namespace weft::dist {
namespace {

using namespace std::chrono_literals;

/// Buckets are large, since each costs a few round trips over a slow link.
constexpr std::int64_t bucket_bytes = 64 << 20;

Endpoint coordinator_endpoint() {
  const std::string text = env_text(coordinator_variable);
  if (text.starts_with('@')) return {{}, text.substr(1)};
  return {Address::parse(coordinator_variable, text)};
}

}  // namespace

ElasticMembership::ElasticMembership(Group own)
    : Membership(std::move(own)), endpoint_(coordinator_endpoint()) {
  detector_.is_cancelled = [this] { return client_->can_receive(); };
  if (!connect()) {
    fail<InputError>("no coordinator has answered on {} within {} s; give its --address",
                     endpoint_.text(), seconds_in(timeout_));
  }
}

ElasticMembership::~ElasticMembership() {
  std::uncaught_exceptions() > 0 ? disconnect() : report({"bye"});
}

/// Returns whether a coordinator has welcomed this rank in time.
bool ElasticMembership::connect() {
  ++sessions_;
  for (const auto deadline = Clock::now() + timeout_; Clock::now() < deadline;
       std::this_thread::sleep_for(50ms)) {
    client_ = std::make_unique<CoordinatorClient>(endpoint_, deadline, timeout_);
    if (client_->can_receive()) continue;  // it is closed, since a coordinator never speaks first
    client_->send({"hello",
                   {{"protocol", protocol_version},
                    {"job", fingerprint(env_text(job_variable))},
                    {"name", env_text(worker_variable)},
                    {"session", fmt::format("{} {}", env_text(rendezvous_variable), sessions_)},
                    {"rank", group.rank()},
                    {"ranks", group.size()},
                    {"listener", listen()}}});
    const std::optional<Message> welcome = client_->receive();
    if (!welcome || welcome->kind != "welcome") continue;
    if (coordinator_id_ != 0 && welcome->fields.at("coordinator") != coordinator_id_)
      fail("a new coordinator has started on {}, so this worker must restart", endpoint_.text());
    coordinator_id_ = welcome->fields.at("coordinator");
    detector_.timeout = worker_timeout_in(*welcome);
    const std::optional<Message> config = client_->receive();
    if (!config) continue;
    job_config_ = config->body;
    return true;
  }
  return false;
}

/// Listens for other workers on the address by which this rank reaches the coordinator. Returns the
/// port, or the local name.
std::string ElasticMembership::listen() {
  const std::string name = fmt::format("{}-{}-{}", endpoint_.local_name, getpid(), sessions_);
  listener_.emplace(loop_, endpoint_at(client_->local_host(), endpoint_.address ? "0" : name));
  return endpoint_.address ? std::to_string(listener_->port()) : name;
}

/// A rank that reaches the coordinator over loopback has no host, and uses the coordinator's.
Endpoint ElasticMembership::endpoint_at(const std::string& host,
                                        const std::string& listener) const {
  if (!endpoint_.address) return {{}, listener};
  return {Address{host.empty() ? endpoint_.address->host : host, std::stoi(listener)}};
}

JoinReply ElasticMembership::join(const JoinRequest& request) {
  const LongTimeout long_timeout(group);  // a large state may reach the ranks far apart in time
  while (true) {
    if (std::exchange(has_joined_, true)) {
      disconnect();
      outer_group_ = nullptr;
      if (!connect()) fail("the coordinator on {} is gone", endpoint_.text());
    }
    client_->send({"join", request});
    std::optional<Message> reply = client_->receive();
    if (all_reduce(tensor<std::int64_t>({reply ? 0 : 1}), group).item<int>() > 0) continue;
    position = reply->fields.at("position");
    if (reply->body.empty()) return {};
    return {unpack(std::move(reply->body)), reply->fields.at("is_copy")};
  }
}

void ElasticMembership::send_state(const NamedTensors& state) {
  if (group.rank() == 0) client_->send({"state", Json::object(), pack(state)});
}

void ElasticMembership::report(const Message& message) {
  if (group.rank() == 0) client_->send(message);
}

void ElasticMembership::await_end() {
  while (client_->receive()) continue;
}

CommitDecision ElasticMembership::round(const RoundRequest& request, const Reduce& reduce) {
  std::int64_t bytes_sent = 0;
  client_->send({"arrive", request});
  while (const std::optional<Message> message = client_->receive()) {
    const Json& fields = message->fields;
    if (message->kind != "go") {
      return {message->kind == "commit" ? CommitDecision::committed : CommitDecision::postponed,
              fields.at("requests"), fields.at("position"), fields.at("must_send_state"),
              bytes_sent};
    }
    if (!client_->can_receive()) bytes_sent += reduce_and_vote(fields, reduce);
  }
  outer_group_ = nullptr;
  return {.kind = CommitDecision::fenced, .bytes_sent = bytes_sent};
}

/// Returns the bytes that this rank has sent.
std::int64_t ElasticMembership::reduce_and_vote(const Json& go, const Reduce& reduce) {
  PeerList peers{coordinator_id_, go.at("generation"), go.at("rank"), {}};
  for (const Json& peer : go.at("peers"))
    peers.endpoints.push_back(endpoint_at(peer.at(0), peer.at(1)));
  if (std::exchange(generation_, peers.generation) != peers.generation) outer_group_ = nullptr;
  const std::int64_t before = bytes_sent_by(outer_group_);
  bool has_reduced = true;
  detector_.silent.clear();
  try {
    if (!outer_group_ && peers.endpoints.size() > 1) {
      outer_group_ =
          std::make_shared<GroupImpl>(connect_elastic(loop_, *listener_, peers, detector_),
                                      InitOptions{timeout_, bucket_bytes});
    }
    reduce(outer_group_);
  } catch (const PeerLost&) {
    has_reduced = false;
  }
  const std::int64_t sent = bytes_sent_by(outer_group_) - before;
  if (!has_reduced) outer_group_ = nullptr;  // so that the others need not wait for their timeouts
  client_->send(
      {"vote",
       {{"attempt", go.at("attempt")}, {"yes", has_reduced}, {"silent", detector_.silent}}});
  return sent;
}

}  // namespace weft::dist
