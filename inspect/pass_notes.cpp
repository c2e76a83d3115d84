// The scribe's notes on backward passes.
#include "autograd/engine/gradient_table.h"
#include "inspect/scribe.h"
#include "tensor/fail.h"

namespace weft::inspect {

/// Ranks communicate in one order, so counting their meetings gives each the same name on all.
Step& TapeObserver::add_step(const char* kind, const ProcessGroup* peers) {
  Step& step = lane_.steps.emplace_back();
  step.kind = kind;
  step.pass = passes_;
  if (peers != nullptr)
    step.joint = fmt::format("{} {}", ranks_of(*peers), ++meetings_[ranks_of(*peers)]);
  return step;
}

/// A step's memory is known once the engine has let go of its contributions: as the next begins.
void TapeObserver::take_stock() {
  while (stocked_ < lane_.steps.size()) buffers_.take_stock(lane_.steps[stocked_++]);
}

Value TapeObserver::value_of(const Tensor& gradient) {
  const Array& array = array_of(gradient);
  return {value_text(constant(array)), buffers_.number_of(array, Buffers::Kind::gradient)};
}

bool TapeObserver::pass_begins(const std::shared_ptr<Record>& root, bool is_recorded) {
  if (passes_under_way_++ > 0) return false;
  take_stock();
  ++passes_;
  is_pass_recorded_ = is_recorded;
  sums_.clear();
  add_nodes({root});
  delivering_ = lane_.steps.size();
  add_step("seed").node = place_of(*root);
  return true;
}

void TapeObserver::gathers(const ProcessGroup& peers) {
  take_stock();
  add_step("gather", &peers);
}

void TapeObserver::rule_begins(const Record& record, const Tensor& gradient) {
  take_stock();
  if (auto dropped = dropped_.extract(record.recomputation.get())) {
    Step& step = add_step("recompute");
    step.node = place_of(record);
    for (const std::weak_ptr<Record>& each : dropped.mapped()) {
      const std::shared_ptr<Record> restored = each.lock();
      for (const int buffer : restored ? saved_by(*restored) : std::vector<int>()) {
        if (std::ranges::count(step.restored, buffer) == 0) step.restored.push_back(buffer);
      }
    }
    take_stock();
  }
  if (record.unshard) saved_by(record);  // which counts what was gathered for it
  delivering_ = lane_.steps.size();
  Step& step = add_step("rule", record.group.get());
  step.node = place_of(record);
  step.gradient = value_of(gradient);
}

void TapeObserver::delivered(const Delivery& delivery) {
  const int to = place_of(delivery.to);
  const Value contribution = value_of(delivery.contribution);
  const bool is_first = !sums_.contains(to);
  const Value sum = is_first ? contribution : value_of(delivery.sum);
  lane_.steps[delivering_].shares.push_back(
      {to, contribution, sum, std::exchange(sums_[to], sum.text), delivery.awaited});
}

void TapeObserver::bucket_starts(const ProcessGroup& peers,
                                 const std::vector<std::shared_ptr<Record>>& leaves,
                                 std::int64_t bytes) {
  add_nodes(leaves);  // some may have been reached only on other ranks
  Step& step = add_step("bucket", &peers);
  step.bytes = bytes;
  for (const std::shared_ptr<Record>& leaf : leaves)
    step.shares.emplace_back().to = place_of(*leaf);
}

void TapeObserver::finished(const GradientTable& result) {
  take_stock();
  Step& step = add_step("result");
  for (const auto& [number, entry] : result.entries) {
    add_nodes({entry.target});
    Share& share = step.shares.emplace_back();
    share.to = place_of(*entry.target);
    share.sum = value_of(entry.wait());
    share.awaited = entry.is_local ? 1 : 0;
  }
  take_stock();
}

}  // namespace weft::inspect
