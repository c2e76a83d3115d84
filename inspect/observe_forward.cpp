// How `TapeObserver` turns the tape's records into nodes.
#include <set>

#include "autograd/distributed/global.h"
#include "autograd/engine/recomputation.h"
#include "autograd/engine/variable.h"
#include "dist/group_impl.h"
#include "inspect/tape_observer.h"
#include "tensor/fail.h"

namespace weft::detail {
namespace {

using BufferKind = inspect::BufferTracker::Kind;
using inspect::value_text;

std::string line_text(Source where) {
  if (where.line() == 0) return "";
  return fmt::format("{}:{}", std::filesystem::path(where.file_name()).filename().string(),
                     where.line());
}

std::string constant_text(const Array& x) {
  if (x.defined() && x.size() <= 4) return value_text(constant(x));
  return fmt::format("{} {}", x.dtype(), x.shape());
}

/// The formula from the comment "Rule of OP: ..." above an op. Its inputs are x, or a, b and c.
std::string rule_of(const Record& record) {
  static const std::map<std::string_view, std::string_view> rules{
#include "inspect/rules.h"
  };
  const auto found = rules.find(record.collective != nullptr ? record.collective : record.op);
  if (found == rules.end()) return "";
  static const std::set<std::string_view> broadcasting{"add", "subtract", "multiply", "divide",
                                                       "pow", "maximum",  "minimum"};
  const auto is_repeated = [&](const Edge& edge) {
    return edge.source && edge.value.size() < record.output.size();
  };
  const bool sums =
      broadcasting.contains(found->first) && std::ranges::any_of(record.edges, is_repeated);
  return fmt::format("{}{}", found->second, sums ? ", summed over an input's copies" : "");
}

const char* tag_of(const Record& record) {
  if (record.is_freed()) return "freed";
  if (record.group && record.shared_by) return "implicit";
  if (!record.variable) return record.recomputation ? "recomputed" : "";
  if (is_sharded(record)) return "sharded";
  if (shard_spec_of(record) != nullptr) return "partitioned";
  return record.variable->placement.group ? "replicated" : "";
}

}  // namespace

std::string ranks_of(const ProcessGroup& group) {
  const auto& impl = dynamic_cast<const dist::GroupImpl&>(group);
  return fmt::format("{}", fmt::join(impl.communicator().job_ranks(), ","));
}

TapeObserver::Entry& TapeObserver::entry_of(const std::shared_ptr<Record>& record) {
  return entries_.try_emplace(record->number, Entry{record}).first->second;
}

TapeObserver::Entry& TapeObserver::observe_tensor(const Tensor& x) {
  if (is_global(x)) made_global(x);
  const TensorImpl& impl = TensorImpl::of(is_global(x) ? part_of(x) : x);
  Entry& entry = entry_of(impl.record);
  if (impl.is_variable) buffers_.number_of(impl.value, BufferKind::variable);
  if (node_of(entry).value.empty() && impl.value.defined())
    node_of(entry).value = value_text(constant(impl.value));
  return entry;
}

void TapeObserver::name(const Tensor& x, std::string name) {
  if (!x.is_tracked())
    fail("Recorder: '{}' is not on the tape, since it depends on no variable", name);
  node_of(observe_tensor(x)).name = std::move(name);
}

/// The ops that a rule or a recomputation runs are not part of the tape that the program sees.
bool TapeObserver::is_within_rule() const {
  return Recomputation::is_running_again() || (active_passes_ > 0 && !is_pass_recorded_);
}

void TapeObserver::entered(const ModuleCall& call) {
  if (open_calls_.empty()) module_names_.clear();
  const auto known = module_names_.find(call.module);
  const std::string name = known == module_names_.end() ? "" : known->second;
  if (known == module_names_.end()) {
    module_names_.insert(call.modules.begin(), call.modules.end());
    for (const auto& [its_name, variable] : call.variables) {
      std::string& shown = node_of(entry_of(TensorImpl::of(variable).record)).name;
      if (shown.empty()) shown = its_name;
    }
  }
  tape_.calls.push_back({name, call.type, line_text(call.where),
                         open_calls_.empty() ? -1 : open_calls_.back(), call.is_barrier});
  open_calls_.push_back(static_cast<int>(tape_.calls.size()) - 1);
}

void TapeObserver::left() {
  if (!open_calls_.empty()) open_calls_.pop_back();  // else the recorder was made within the call
}

void TapeObserver::recorded(const std::shared_ptr<Record>& record, const Array& value,
                            std::span<const Tensor> inputs) {
  if (is_within_rule()) return;
  inspect::Node& node = entry_of(record).node;
  node.value = value_text(constant(value));
  node.call = open_calls_.empty() ? -1 : open_calls_.back();
  node.pass = active_passes_ > 0 ? passes_ : 0;
  for (const Tensor& input : inputs) {
    inspect::Input& shown = node.inputs.emplace_back();
    if (input.defined() && TensorImpl::of(input).is_variable) observe_tensor(input);
    if (input.defined() && !input.is_tracked())
      shown.constant = constant_text(TensorImpl::of(input).value);
  }
}

void TapeObserver::made_global(const Tensor& x) {
  if (is_within_rule() || !x.is_tracked()) return;
  node_of(entry_of(TensorImpl::of(x).record)).global_shape = fmt::format("{}", x.shape());
}

void TapeObserver::gathers_global(const Tensor& x, Source where) {
  if (!is_within_rule())
    tape_.gathers.push_back({fmt::format("{} {}", x.dtype(), x.shape()), line_text(where)});
}

void TapeObserver::add_nodes(std::vector<std::shared_ptr<Record>> roots) {
  std::map<std::uint64_t, std::shared_ptr<Record>> found;
  while (!roots.empty()) {
    const std::shared_ptr<Record> record = std::move(roots.back());
    roots.pop_back();
    if (!record || entry_of(record).index >= 0 || !found.emplace(record->number, record).second)
      continue;
    for (const Edge& edge : record->edges) roots.push_back(edge.source);
  }
  // A variable is listed before the first op that uses it, or at the end if none does.
  for (const bool is_leaf : {false, true}) {
    for (const auto& [number, record] : found) {
      if ((record->variable != nullptr) != is_leaf || index_of(*record) >= 0) continue;
      for (const Edge& edge : record->edges) {
        if (!edge.source || index_of(*edge.source) >= 0) continue;
        entry_of(edge.source).node.call = entry_of(record).node.call;
        entry_of(edge.source).node.pass = entry_of(record).node.pass;
        add_node(edge.source);
      }
      add_node(record);
    }
  }
}

void TapeObserver::add_node(const std::shared_ptr<Record>& record) {
  Entry& entry = entry_of(record);
  inspect::Node node = std::move(entry.node);
  node.op = record->variable ? "variable" : record->op;
  node.shape = fmt::format("{} {}", record->output.dtype(), record->output.shape());
  node.line = line_text(record->where);
  node.note = tag_of(*record);
  node.rule = rule_of(*record);
  node.saved = saved_by(*record);
  if (record->group)
    node.collective_id = fmt::format("{} {}", ranks_of(*record->group), record->ticket);
  const bool was_seen = !node.inputs.empty();
  node.inputs.resize(record->edges.size());
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Edge& edge = record->edges[i];
    if (edge.source) node.inputs[i].node = index_of(*edge.source);
    if (!edge.source && !was_seen && edge.value.size() > 0)
      node.inputs[i].constant = constant_text(edge.value);
  }
  if (record->recomputation) dropped_[record->recomputation.get()].push_back(record);
  entry.index = static_cast<int>(tape_.nodes.size());
  tape_.nodes.push_back(std::move(node));
}

/// The buffers that a record keeps for backward. A variable's own memory does not count.
std::vector<int> TapeObserver::saved_by(const Record& record) {
  std::set<int> saved{buffers_.number_of(record.output, BufferKind::saved)};
  for (const Edge& edge : record.edges) {
    const bool is_variable = edge.source && edge.source->variable;
    saved.insert(buffers_.number_of(
        edge.shard_ref.resolve(edge.value),
        is_variable && !edge.shard_ref.whole ? BufferKind::variable : BufferKind::saved));
  }
  saved.erase(-1);
  return {saved.begin(), saved.end()};
}

inspect::RankTape TapeObserver::finish() {
  std::vector<std::shared_ptr<Record>> alive;
  for (const auto& [number, entry] : entries_) {
    const std::shared_ptr<Record> record = entry.record.lock();
    if (record && !entry.node.value.empty() && (!record->variable || record->variable->trainable))
      alive.push_back(record);
  }
  add_nodes(std::move(alive));
  measure_memory();
  tape_.buffer_bytes = buffers_.bytes();
  return std::move(tape_);
}

}  // namespace weft::detail
