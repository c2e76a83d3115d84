// How `TapeObserver` records the steps of backward passes.
#include "autograd/engine/gradient_table.h"
#include "inspect/tape_observer.h"
#include "tensor/fail.h"

namespace weft::detail {

/// All ranks issue a group's collectives in one order, so a count identifies each on every rank.
inspect::Step& TapeObserver::add_step(const char* kind, const ProcessGroup* group) {
  inspect::Step& step = tape_.steps.emplace_back();
  step.kind = kind;
  step.pass = passes_;
  if (group != nullptr)
    step.collective_id =
        fmt::format("{} {}", ranks_of(*group), ++collective_counts_[ranks_of(*group)]);
  return step;
}

/// A step's memory is known when the next begins, since the engine has then released its terms.
void TapeObserver::measure_memory() {
  while (measured_steps_ < tape_.steps.size())
    buffers_.measure_memory(tape_.steps[measured_steps_++]);
}

inspect::Value TapeObserver::value_of(const Tensor& gradient) {
  const Array& array = array_of(gradient);
  return {inspect::value_text(constant(array)),
          buffers_.number_of(array, inspect::BufferTracker::Kind::gradient)};
}

bool TapeObserver::pass_begins(const std::shared_ptr<Record>& root, bool is_recorded) {
  if (active_passes_++ > 0) return false;
  measure_memory();
  ++passes_;
  is_pass_recorded_ = is_recorded;
  sums_.clear();
  add_nodes({root});
  current_step_ = tape_.steps.size();
  add_step("seed").node = index_of(*root);
  return true;
}

void TapeObserver::gathers(const ProcessGroup& group) {
  measure_memory();
  add_step("gather", &group);
}

void TapeObserver::rule_begins(const Record& record, const Tensor& gradient, const Array* divisor) {
  measure_memory();
  if (auto dropped = dropped_.extract(record.recomputation.get())) {
    inspect::Step& step = add_step("recompute");
    step.node = index_of(record);
    for (const std::weak_ptr<Record>& each : dropped.mapped()) {
      const std::shared_ptr<Record> restored = each.lock();
      for (const int buffer : restored ? saved_by(*restored) : std::vector<int>()) {
        if (std::ranges::count(step.restored, buffer) == 0) step.restored.push_back(buffer);
      }
    }
    measure_memory();
  }
  if (record.unshard) saved_by(record);  // this counts the weights that were gathered for it
  current_step_ = tape_.steps.size();
  inspect::Step& step = add_step("rule", record.group.get());
  step.node = index_of(record);
  step.gradient = value_of(gradient);
  if (divisor != nullptr) {
    tape_.nodes[step.node].rule = fmt::format("da = g/{}, the mean of the ranks' denominators",
                                              inspect::value_text(constant(*divisor)));
  }
}

void TapeObserver::delivered(const Delivery& delivery) {
  const int to = index_of(delivery.to);
  const inspect::Value contribution = value_of(delivery.contribution);
  const bool is_first = !sums_.contains(to);
  const inspect::Value sum = is_first ? contribution : value_of(delivery.sum);
  tape_.steps[current_step_].contributions.push_back(
      {to, contribution, sum, std::exchange(sums_[to], sum.text), delivery.awaited});
}

void TapeObserver::bucket_starts(const ProcessGroup& group,
                                 const std::vector<std::shared_ptr<Record>>& leaves,
                                 std::int64_t bytes) {
  add_nodes(leaves);  // some may have been reached only on other ranks
  inspect::Step& step = add_step("bucket", &group);
  step.bytes = bytes;
  for (const std::shared_ptr<Record>& leaf : leaves)
    step.contributions.emplace_back().to = index_of(*leaf);
}

void TapeObserver::finished(const GradientTable& result) {
  measure_memory();
  inspect::Step& step = add_step("result");
  for (const auto& [number, entry] : result.entries) {
    add_nodes({entry.target});
    inspect::Contribution& gradient = step.contributions.emplace_back();
    gradient.to = index_of(*entry.target);
    gradient.sum = value_of(entry.wait());
    gradient.awaited = entry.is_local ? 1 : 0;
  }
  measure_memory();
}

}  // namespace weft::detail
