#include "autograd/engine/tape.h"

#include <atomic>

#include "autograd/debug/anomaly.h"
#include "autograd/debug/observer.h"
#include "autograd/debug/profiler.h"
#include "autograd/distributed/unshard.h"
#include "autograd/engine/recomputation.h"
#include "autograd/engine/variable.h"
#include "tensor/fail.h"
#include "tensor/on_exit.h"

namespace weft {
namespace {

std::atomic<std::uint64_t> records_made = 0;
thread_local bool recording = true;

}  // namespace

Recording::Recording(bool on) : was_on_(std::exchange(recording, on)) {}
Recording::~Recording() { recording = was_on_; }
bool Recording::is_on() { return recording; }

NoGrad::NoGrad() : was_recording_(std::exchange(recording, false)) {}
NoGrad::~NoGrad() { recording = was_recording_; }

bool is_recorded(const Tensor& x) { return recording && x.is_tracked(); }

Tensor record(const char* op, Source where, Array value, const std::vector<Tensor>& inputs,
              Save save, Rule rule) {
  if (Trace::is_on()) Trace::op_ended(op, value.device());
  if (AnomalyCheck::is_on()) {
    where = line_in_program(where);
    check_result(op, where, value, inputs);
  }
  const auto tracked = std::count_if(inputs.begin(), inputs.end(), is_recorded);
  if (tracked == 0) return constant(std::move(value));
  if (!rule) fail("{}: has no gradient, but its input is tracked; detach() the input first", op);

  const bool saves_output = save == Save::output || save == Save::everything;
  auto entry = std::make_shared<Record>(op, where, saves_output ? value : value.meta());
  entry->rule = std::move(rule);
  entry->loan = UnshardScope::innermost();
  entry->edges.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    Edge& edge = entry->edges.emplace_back();
    if (!input.defined()) continue;
    if (input.is_tracked()) edge.source = TensorImpl::of(input).record;
    const bool another_is_tracked = tracked > (edge.source ? 1 : 0);
    const bool saved = save == Save::inputs || save == Save::everything ||
                       (save == Save::factors && another_is_tracked);
    edge.value = saved ? array_of(input) : array_of(input).meta();
    if (saved && entry->loan) edge.claim = UnshardScope::claim(edge.value);
  }
  Recomputation::note(entry);
  if (Observer* observer = Observer::current()) observer->recorded(entry, value, inputs);
  return TensorImpl::make(std::move(value), std::move(entry));
}

Record::Record(const char* name, Source line, Array value)
    : number(records_made++), op(name), where(line), output(std::move(value)) {}

std::uint64_t Record::next_number() { return records_made; }

Record::~Record() { free(); }

void Record::free() {
  // Left to their destructors, a million records in a chain would nest a million calls. So only the
  // outermost call lets go of inputs, and those inside it hand theirs to its loop.
  thread_local std::vector<std::shared_ptr<Record>>* outermost = nullptr;
  const auto hand_over = [this] {
    for (Edge& edge : edges) {
      if (edge.source) outermost->push_back(std::move(edge.source));
    }
    edges.clear();
    rule = nullptr;
    recomputation = nullptr;
    loan = nullptr;
    group = nullptr;
    if (output.defined()) output = output.meta();
  };
  if (outermost != nullptr) return hand_over();

  std::vector<std::shared_ptr<Record>> inputs;
  outermost = &inputs;
  const OnExit leave([] { outermost = nullptr; });
  hand_over();
  while (!inputs.empty()) {
    const std::shared_ptr<Record> input = std::move(inputs.back());
    inputs.pop_back();
  }
}

Tensor Pullback::output() const { return TensorImpl::make(record_->output, record_); }

Tensor Pullback::input(std::size_t index) const {
  const Edge& edge = record_->edges[index];
  Array value = edge.claim.redeemed(edge.value);
  return value.defined() ? TensorImpl::make(std::move(value), edge.source) : Tensor();
}

std::string to_string(Source where) {
  return fmt::format("{}:{}", where.file_name(), where.line());
}

}  // namespace weft
