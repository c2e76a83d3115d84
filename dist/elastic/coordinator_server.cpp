#include "dist/elastic/coordinator_server.h"

#include "dist/launch/process.h"

namespace weft::dist {

std::vector<Message> Party::listen() {
  std::vector<Message> others;
  for (Rank& rank : ranks) {
    try {
      for (rank.channel.pump(); rank.channel.has_frame();) {
        Message message = Message::of(rank.channel.take());
        const Json& facts = message.facts;
        if (message.kind == "enter") {
          rank.entry = {facts.at("terms"), facts.at("rounds")};
        } else if (message.kind == "arrive") {
          rank.ballot = facts.get<RoundRequest>();
        } else if (message.kind == "vote") {
          rank.vote = {facts.at("attempt"), facts.at("yes"), facts.at("silent")};
        } else {
          others.push_back(std::move(message));
        }
      }
    } catch (const Json::exception&) {
      rank.channel = {};
    }
  }
  return others;
}

void Party::tell(const Message& message) {
  const std::string frame = message.frame();
  for (Rank& rank : ranks) rank.channel.send(frame);
}

bool Party::is_open() const {
  return std::ranges::all_of(ranks, &Channel::is_open, &Rank::channel);
}

Clock::time_point Party::last_heard() const {
  Clock::time_point earliest = Clock::time_point::max();
  for (const Rank& rank : ranks) earliest = std::min(earliest, rank.channel.last_heard());
  return earliest;
}

const Party::Entry* Party::entry() const {
  const auto has = [](const Rank& rank) { return rank.entry.has_value(); };
  const std::optional<Entry>& first = ranks.front().entry;
  return first && std::ranges::all_of(ranks, has) ? &*first : nullptr;
}

const RoundRequest* Party::ballot() const {
  const auto has = [](const Rank& rank) { return rank.ballot.has_value(); };
  const std::optional<RoundRequest>& first = ranks.front().ballot;
  return first && std::ranges::all_of(ranks, has) ? &*first : nullptr;
}

CoordinatorServer::CoordinatorServer(Venue venue, Clock::duration patience, std::string briefing)
    : venue_(std::move(venue)),
      patience_(patience),
      briefing_(std::move(briefing)),
      coordinator_(fingerprint(random_name())),
      socket_(Socket::listen(venue_.endpoint, Clock::now() + patience)) {}

std::vector<Party> CoordinatorServer::receive() {
  for (Socket socket = socket_.accept(); socket.is_open(); socket = socket_.accept()) {
    strangers_.emplace_back(std::move(socket));
    if (strangers_.size() > most_ranks) strangers_.pop_front();
  }
  const Clock::time_point now = Clock::now();
  for (Channel& stranger : strangers_) {
    stranger.pump();
    if (!stranger.has_frame()) continue;
    const Message hello = Message::of(stranger.take());
    try {
      greet(std::exchange(stranger, {}), hello.facts);
    } catch (const Json::exception&) {  // it is no worker
    }
  }
  std::erase_if(strangers_, [&](const Channel& stranger) {
    return !stranger.is_open() || now - stranger.last_heard() > patience_;
  });

  std::vector<Party> complete;
  for (auto& [life, party] : gathering_) {
    for (Party::Rank& rank : party.ranks) rank.channel.pump();
    if (party.is_open()) complete.push_back(std::exchange(party, {}));
  }
  std::erase_if(gathering_, [&](const auto& entry) {
    return entry.second.ranks.empty() || now - entry.second.since > patience_;
  });
  return complete;
}

void CoordinatorServer::greet(Channel channel, const Json& hello) {
  const auto refuse = [&](const std::string& reason) {
    channel.send(Message{"refuse", Json::object(), reason}.frame());
  };
  if (hello.at("protocol") != protocol_version)
    return refuse("the coordinator runs another version of weft; use the same on every machine");
  if (hello.at("job") != fingerprint(venue_.job))
    return refuse("the coordinator there belongs to another job; give the same --job");
  if (hello.at("ranks") != venue_.worker_ranks) {
    return refuse(fmt::format("this job's workers are not of this size; give --worker-ranks {}",
                              venue_.worker_ranks));
  }
  const int rank = hello.at("rank");
  const std::string door = hello.at("door");
  const bool is_port = !door.empty() && door.size() <= 5 &&
                       door.find_first_not_of("0123456789") == std::string::npos;
  if (rank < 0 || rank >= venue_.worker_ranks || (venue_.endpoint.address && !is_port)) return;

  const auto patience = std::chrono::ceil<std::chrono::milliseconds>(patience_);
  channel.trust(patience_);
  channel.send(
      Message{"welcome", {{"coordinator", coordinator_}, {"patience", patience.count()}}}.frame());
  channel.send(Message{"briefing", Json::object(), briefing_}.frame());
  Party& party = gathering_[hello.at("life")];
  party.name = hello.at("name");
  party.ranks.resize(venue_.worker_ranks);
  std::string host = channel.socket().other_host();
  party.ranks[rank] = {std::move(channel), std::move(host), door};
}

std::vector<pollfd> CoordinatorServer::interests() const {
  std::vector<pollfd> all{{socket_.number(), POLLIN, 0}};
  for (const Channel& stranger : strangers_) all.push_back(stranger.interest());
  return all;
}

}  // namespace weft::dist
