#include "dist/grad_sync/reducer_plan.h"

#include <bit>
#include <cstring>

#include "dist/transport/connection.h"
#include "tensor/fail.h"

namespace weft::dist {
namespace {

/// A plan as 64-bit words: its weight, whether it is mixed, its number of collectives, their
/// tickets, then its gradients.
struct EncodedPlan {
  explicit EncodedPlan(const BackwardPlan& plan)
      : words{std::bit_cast<std::int64_t>(plan.weight), plan.is_mixed ? 1 : 0,
              std::ssize(plan.collectives)} {
    for (const BackwardPlan::Collective& collective : plan.collectives)
      words.push_back(static_cast<std::int64_t>(collective.ticket));
    for (const BackwardPlan::Gradient& gradient : plan.gradients)
      words.insert(words.end(), {gradient.slot, gradient.after});
  }
  explicit EncodedPlan(const std::string& bytes) : words(bytes.size() / sizeof(std::int64_t)) {
    std::memcpy(words.data(), bytes.data(), bytes.size());
  }

  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(std::int64_t)};
  }
  double weight() const { return std::bit_cast<double>(words[0]); }
  bool is_mixed() const { return words[1] != 0; }
  std::span<const std::int64_t> tickets() const { return std::span(words).subspan(3, words[2]); }
  std::span<const std::int64_t> gradients() const { return std::span(words).subspan(3 + words[2]); }

  std::vector<std::int64_t> words;
};

/// Throws on every rank if rank `other` would run other collectives than rank 0. The rank that
/// would run the first such collective names it to the rest.
void compare_collectives(Communicator& communicator, const BackwardPlan& plan,
                         const EncodedPlan& first, const EncodedPlan& other_plan, int other) {
  const auto ours = first.tickets();
  const auto theirs = other_plan.tickets();
  const auto [a, b] = std::mismatch(ours.begin(), ours.end(), theirs.begin(), theirs.end());
  if (a == ours.end() && b == theirs.end()) return;

  // Tickets fall as a pass goes on, so the higher one is what the other rank skips.
  const bool first_has_it = b == theirs.end() || (a != ours.end() && *a > *b);
  const int runner = first_has_it ? 0 : other;
  const int skipper = first_has_it ? other : 0;
  std::string text = to_string(plan.where);
  if (communicator.rank() == runner) {
    const BackwardPlan::Collective& collective = plan.collectives[a - ours.begin()];
    text = fmt::format("{} reaches {} at {}", text, collective.op, to_string(collective.where));
  }
  const auto texts =
      communicator.all_gather_bytes({"explain a disagreement", to_string(plan.where)}, text);
  communicator.abandon(fmt::format(
      "ranks disagree in backward: on rank {}, the pass at {}, but on rank {}, the "
      "pass at {} does not; a collective's result must go into the loss on every rank or on none",
      communicator.job_ranks()[runner], texts[runner], communicator.job_ranks()[skipper],
      texts[skipper]));
}

}  // namespace

ReducerPlan agree_on_plan(Communicator& communicator, const BackwardPlan& plan) {
  // Each rank sends the length of its checks, the checks, and the plan.
  const std::string own =
      packed(plan.checks.size()) + plan.checks + std::string(EncodedPlan(plan).bytes());
  std::vector<std::string> checks;
  std::vector<EncodedPlan> plans;
  for (const std::string& theirs :
       communicator.all_gather_bytes({plan.action, to_string(plan.where)}, own)) {
    constexpr std::size_t head = sizeof(std::size_t);
    checks.push_back(theirs.substr(head, unpacked<std::size_t>(theirs.substr(0, head))));
    plans.emplace_back(theirs.substr(head + checks.back().size()));
  }

  ReducerPlan agreed;
  double total_weight = 0;
  for (int rank = 0; rank < communicator.size(); ++rank) {
    compare_collectives(communicator, plan, plans[0], plans[rank], rank);
    total_weight += plans[rank].weight();
    agreed.is_mixed |= plans[rank].is_mixed();
    const auto pairs = plans[rank].gradients();
    for (std::size_t i = 0; i < pairs.size(); i += 2) {
      ReducerPlan::Gradient& gradient = agreed.gradients[pairs[i]];
      gradient.after = std::max(gradient.after, pairs[i + 1]);
      gradient.is_reached_here |= rank == communicator.rank();
    }
  }
  agreed.total_weight = total_weight;
  agreed.weight = total_weight > 0 ? plan.weight * communicator.size() / total_weight : 0;
  if (plan.compare_checks) plan.compare_checks(checks);
  return agreed;
}

}  // namespace weft::dist
