// When invariants are made, and how tensors carry them. comparison.cpp compares them.
#include "autograd/distributed/invariants.h"

#include "autograd/debug/anomaly.h"
#include "autograd/distributed/process_group.h"
#include "autograd/engine/primitive.h"
#include "autograd/engine/recomputation.h"
#include "autograd/random/draws.h"

namespace weft {

/// The invariants that a tensor carries, by their numbers in the order in which they were made.
struct Carried {
  std::vector<std::pair<std::uint64_t, std::shared_ptr<const Invariant>>> all;
};

namespace {

/// These bound the cost in a program that never runs a distributed backward pass.
constexpr int most_checks_of_a_line = 256;  // in one pass
constexpr std::ptrdiff_t most_carried = 1024;

struct Schedule {
  struct Line {
    std::uint64_t first_pass;
    std::uint64_t last_pass = 0;
    int checks = 0;  // in the last
  };
  std::uint64_t passes = 0;
  std::map<std::pair<const char*, std::uint32_t>, Line> lines;

  Line& at(Source where) {
    return lines.try_emplace({where.file_name(), where.line()}, Line{passes}).first->second;
  }
};
thread_local Schedule schedule;
std::atomic<std::uint64_t> invariants_made = 0;

std::shared_ptr<const Carried> merged(const std::shared_ptr<const Carried>& a,
                                      const std::shared_ptr<const Carried>& b) {
  if (!a || !b || a == b) return a ? a : b;
  Carried both;
  std::ranges::set_union(a->all, b->all, std::back_inserter(both.all));
  std::erase_if(both.all, [](const auto& entry) { return entry.second->was_compared->load(); });
  both.all.erase(both.all.begin(), both.all.end() - std::min(std::ssize(both.all), most_carried));
  return both.all.empty() ? nullptr : std::make_shared<const Carried>(std::move(both));
}

/// Ranks with one seed draw the same numbers. That is wrong where each draws them for rows of its
/// own, which shows when the draw meets, row by row, a tensor that was there before it.
void follow_draws(Source where, Inputs inputs, Tensor& result) {
  const auto has_rows = [&](const Tensor& x) {
    return x.defined() && x.ndim() > 0 && x.ndim() == result.ndim() &&
           x.shape()[0] == result.shape()[0];
  };
  std::uint64_t drawn_at = 0;
  for (const Tensor& x : inputs) {
    if (has_rows(x)) drawn_at = std::max(drawn_at, TensorImpl::of(x).drawn_at);
  }
  const auto is_older = [&](const Tensor& x) {
    if (!has_rows(x)) return false;
    const TensorImpl& impl = TensorImpl::of(x);
    return impl.drawn_at == 0 && (!x.is_tracked() || impl.record->number + 1 < drawn_at);
  };
  if (drawn_at == 0 || std::ranges::none_of(inputs, is_older)) {
    TensorImpl::of(result).drawn_at = drawn_at;
  } else if (checks_at(where)) {
    const std::string line = to_string(line_in_program(where));
    result = with_invariant(
        result, {.what = "the tensor that meets a random one at " + line,
                 .remedy = "the ranks have one seed, so each would draw the same numbers for its "
                           "own rows; use global tensors (dist::from_local) and randn_like, or "
                           "draw the whole batch's and slice them",
                 .key = key_of(to_string(where), random_sequence().seed),
                 .value = Checksum(array_of(result))});
  }
}

}  // namespace

bool is_due(std::uint64_t number) { return number < 2 || number == 16 || number % 101 == 0; }

std::uint64_t& passes_checked() { return schedule.passes; }

void restart_checks() { schedule = {}; }

void count_pass() { ++schedule.passes; }

bool is_due_at(Source where) {
  return schedule.at(where).first_pass == schedule.passes || is_due(schedule.passes);
}

bool checks_at(Source where) {
  if (!ProcessGroup::any_exists() || Recomputation::is_running_again() ||
      context().active.tracer != nullptr || !is_due_at(where))
    return false;
  Schedule::Line& line = schedule.at(where);
  if (std::exchange(line.last_pass, schedule.passes) != schedule.passes) line.checks = 0;
  line.checks = std::min(line.checks, most_checks_of_a_line) + 1;
  return line.checks <= most_checks_of_a_line;
}

Tensor with_invariant(const Tensor& x, Invariant invariant) {
  const TensorImpl& given = TensorImpl::of(x);
  Tensor copy = TensorImpl::make(array_of(x), x.is_tracked() ? given.record : nullptr);
  invariant.was_compared = std::make_shared<std::atomic<bool>>(false);
  const Carried one{{{invariants_made++, std::make_shared<const Invariant>(std::move(invariant))}}};
  TensorImpl::of(copy).carried = merged(given.carried, std::make_shared<const Carried>(one));
  if (!given.is_variable) TensorImpl::of(copy).made_in = given.made_in;
  return copy;
}

Tensor of_whole_batch(const Tensor& result, const char* what, Source where,
                      const std::function<Tensor()>& summary, const ProcessGroup* group,
                      std::uint64_t identity) {
  // On global tensors, an op covers just what it would in one process.
  if (context().shared_by != nullptr || context().chunks == Chunks::with_own_statistics ||
      !checks_at(where))
    return result;
  const std::string line = to_string(line_in_program(where));
  return with_invariant(
      result,
      {.what = fmt::format("the batch that {} covers at {}", what, line),
       .remedy = "it must cover the whole batch: use global tensors (dist::from_local); or else "
                 "replicate() the module, pass the group to the loss, and use "
                 "nn::in_micro_batches in place of accumulate",
       .key = key_of(what, to_string(where), identity),
       .value = Checksum(array_of(summary())),
       .group = group,
       .scope = Invariant::Scope::batch});
}

void pass_on(const Traits& traits, Source where, Inputs inputs, Tensor& result) {
  TensorImpl& made = TensorImpl::of(result);
  bool has_draw = false;
  for (const Tensor& input : inputs) {
    const TensorImpl* given = TensorImpl::peek(input);
    if (given == nullptr) continue;
    if (given->carried) made.carried = merged(made.carried, given->carried);
    has_draw |= given->drawn_at != 0;
  }
  // A split rule gives each rank its own part of a draw, and a micro-batch does not.
  if (!has_draw || (context().shared_by != nullptr && context().chunks == Chunks::none)) return;
  if (traits.is_elementwise) return follow_draws(where, inputs, result);
  const Tensor& first = inputs[0];
  if (std::string_view(traits.name) == "reshape" && std::min(first.ndim(), result.ndim()) > 0 &&
      first.shape()[0] == result.shape()[0])
    made.drawn_at = TensorImpl::of(first).drawn_at;
}

std::vector<Invariant> invariants_of(const Tensor& x, const ProcessGroup* only) {
  std::vector<Invariant> found;
  const std::shared_ptr<const Carried>& carried = TensorImpl::of(x).carried;
  if (!carried) return found;
  std::map<std::uint64_t, int> seen;  // one line may make several
  for (const auto& [number, invariant] : carried->all) {
    if (*invariant->was_compared || (only != nullptr && invariant->group != only)) continue;
    found.push_back(*invariant);
    found.back().key = key_of(invariant->key, seen[invariant->key]++);
  }
  return found;
}

void mark_compared(const std::vector<Invariant>& invariants) {
  for (const Invariant& invariant : invariants) {
    if (invariant.was_compared) *invariant.was_compared = true;
  }
}

}  // namespace weft
