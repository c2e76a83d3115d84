#include "autograd/engine/tape.h"

#include <atomic>

#include "autograd/engine/variable.h"
#include "tensor/fail.h"
#include "tensor/on_exit.h"

namespace weft {
namespace {

std::atomic<std::uint64_t> records_made = 0;

}  // namespace

bool is_recorded(const Tensor& x) { return Recording::is_on() && x.is_tracked(); }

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
    primitive = nullptr;
    auxiliary = nullptr;
    recomputation = nullptr;
    unshard = nullptr;
    group = nullptr;
    shared_by = nullptr;
    scalars = nullptr;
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
  Array value = edge.shard_ref.resolve(edge.value);
  return value.defined() ? TensorImpl::make(std::move(value), edge.source) : Tensor();
}

std::string to_string(Source where) {
  return fmt::format("{}:{}", where.file_name(), where.line());
}

}  // namespace weft
