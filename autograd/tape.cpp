#include "autograd/tape.h"

#include <atomic>

#include "autograd/variable.h"
#include "tensor/fail.h"

namespace weft {
namespace {

std::atomic<std::uint64_t> next_number = 0;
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
  const auto tracked = std::count_if(inputs.begin(), inputs.end(), is_recorded);
  if (tracked == 0) return constant(std::move(value));
  if (!rule) fail("{}: has no gradient, but its input is tracked; detach() the input first", op);

  auto entry = std::make_shared<Record>(op, where, save == Save::output ? value : value.outline());
  entry->rule = std::move(rule);
  entry->edges.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    Edge& edge = entry->edges.emplace_back();
    if (!input.defined()) continue;
    if (input.is_tracked()) edge.source = Cell::of(input).record;
    const bool another_is_tracked = tracked > (edge.source ? 1 : 0);
    const bool saved = save == Save::inputs || (save == Save::factors && another_is_tracked);
    edge.value = saved ? array_of(input) : array_of(input).outline();
  }
  return Cell::make(std::move(value), std::move(entry));
}

Record::Record(const char* name, Source line, Array value)
    : number(next_number++), op(name), where(line), output(std::move(value)) {}

Record::~Record() { free(); }

void Record::free() {
  // Left to their destructors, a million records in a chain would nest a million calls. So a record
  // that is about to die hands its inputs to this loop first.
  std::vector<std::shared_ptr<Record>> inputs;
  const auto take_inputs = [&](Record& from) {
    for (Edge& edge : from.edges) {
      if (edge.source.use_count() == 1) inputs.push_back(std::move(edge.source));
      edge.source = nullptr;
    }
    from.edges.clear();
  };
  take_inputs(*this);
  while (!inputs.empty()) {
    const std::shared_ptr<Record> input = std::move(inputs.back());
    inputs.pop_back();
    take_inputs(*input);
  }
  rule = nullptr;
  peers = nullptr;
  output = output.outline();
}

Tensor Pullback::output() const { return Cell::make(record_->output, record_); }

Tensor Pullback::input(std::size_t index) const {
  const Edge& edge = record_->edges[index];
  return edge.value.defined() ? Cell::make(edge.value, edge.source) : Tensor();
}

std::string to_string(Source where) {
  return fmt::format("{}:{}", where.file_name(), where.line());
}

}  // namespace weft
