#include "dist/collectives/router.h"

#include <cstdint>
#include <cstring>

namespace weft::dist {
namespace {

using Bytes = Router::Bytes;

/// Up to this many ranks, one round of many messages is quicker than several rounds of one.
constexpr int largest_direct_group = 8;
/// Forwarding costs an all-gather only copies, but an all-to-all sends each byte several times.
constexpr std::size_t longest_forwarded_gather = 32 << 10;
constexpr std::size_t longest_forwarded_scatter = 4 << 10;

// A message is a list of records, each of which is its length and then its bytes.
using Length = std::uint32_t;

/// Returns the end of the record.
std::byte* write_record(Bytes bytes, std::byte* record) {
  const auto length = static_cast<Length>(bytes.size());
  std::memcpy(record, &length, sizeof length);
  return std::ranges::copy(bytes, record + sizeof length).out;
}

/// Moves `record` on to the next one.
Bytes read_record(std::byte*& record) {
  Length length = 0;
  std::memcpy(&length, record, sizeof length);
  record += sizeof length + length;
  return {record - length, length};
}

}  // namespace

Router::Router(Transport& transport)
    : transport_(transport),
      rank_(transport.rank),
      size_(static_cast<int>(transport.job_ranks.size())),
      forwards_(transport.allows_forwarding() && size_ > largest_direct_group) {}

void Router::exchange(const Transport::Outgoing& out, const Transport::Incoming& in) {
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_ || out[peer].empty()) continue;
    bytes_sent += std::ssize(out[peer]);
    ++messages_sent;
  }
  transport_.exchange(out, in, deadline);
}

/// Sends to the rank at this distance, and receives from the one as far the other way.
void Router::shift(int distance, Bytes out, std::span<std::byte> in) {
  Transport::Outgoing outgoing(size_);
  Transport::Incoming incoming(size_);
  outgoing[rank_at(distance)] = out;
  incoming[rank_at(-distance)] = in;
  exchange(outgoing, incoming);
}

Transport::Outgoing Router::all_gather_short(Bytes own, std::size_t longest) {
  const std::size_t room = sizeof(Length) + longest;
  inbox_.resize(std::max(inbox_.size(), size_ * room));
  std::byte* const first = inbox_.data();
  std::byte* end = write_record(own, first);
  Transport::Outgoing all(size_);
  all[rank_] = {end - own.size(), end};

  if (!forwards_) {
    Transport::Incoming in(size_);
    for (int i = 1; i < size_; ++i) in[rank_at(i)] = {first + i * room, room};
    exchange({in.size(), Bytes(first, end)}, in);
    for (int i = 1; i < size_; ++i) {
      std::byte* record = first + i * room;
      all[rank_at(i)] = read_record(record);
    }
    return all;
  }
  // The inbox has the records of the ranks from this one on. Each round doubles their number.
  for (int known = 1; known < size_; known *= 2) {
    const int count = std::min(known, size_ - known);
    const Bytes last = all[rank_at(count - 1)];
    shift(-known, {first, last.data() + last.size()}, {end, count * room});
    for (int i = 0; i < count; ++i) all[rank_at(known + i)] = read_record(end);
  }
  return all;
}

void Router::all_gather(const Transport::Incoming& parts) {
  std::size_t longest = 0;
  for (const Bytes part : parts) longest = std::max(longest, part.size());
  if (longest == 0) return;
  if (!forwards_ || longest > longest_forwarded_gather)
    return exchange({parts.size(), parts[rank_]}, parts);
  const Transport::Outgoing all = all_gather_short(parts[rank_], longest);
  for (int rank = 0; rank < size_; ++rank) std::ranges::copy(all[rank], parts[rank].begin());
}

void Router::all_to_all(const Transport::Outgoing& out, const Transport::Incoming& in,
                        std::size_t longest) {
  if (!forwards_ || longest > longest_forwarded_scatter) return exchange(out, in);
  // Part i has to go i ranks on, and so moves in the round of each bit that is set in i.
  Transport::Outgoing parts(size_);
  for (int i = 1; i < size_; ++i) parts[i] = out[rank_at(i)];
  std::vector<std::byte> sent(size_ / 2 * (sizeof(Length) + longest));
  std::vector<std::vector<std::byte>> received;
  for (int bit = 1; bit < size_; bit *= 2) {
    std::byte* end = sent.data();
    for (int i = bit; i < size_; i = (i + 1) | bit) end = write_record(parts[i], end);
    std::byte* record = received.emplace_back(sent.size()).data();
    shift(bit, {sent.data(), end}, received.back());
    for (int i = bit; i < size_; i = (i + 1) | bit) parts[i] = read_record(record);
  }
  for (int i = 1; i < size_; ++i) std::ranges::copy(parts[i], in[rank_at(-i)].begin());
}

}  // namespace weft::dist
