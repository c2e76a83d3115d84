// The scribe's notes on the tape.
#include <fmt/ranges.h>

#include <set>

#include "autograd/engine/recomputation.h"
#include "autograd/engine/variable.h"
#include "dist/group_impl.h"
#include "inspect/scribe.h"
#include "tensor/fail.h"

namespace weft::inspect {
namespace {

std::string line_text(Source where) {
  if (where.line() == 0) return "";
  return fmt::format("{}:{}", std::filesystem::path(where.file_name()).filename().string(),
                     where.line());
}

std::string constant_text(const Array& x) {
  if (x.defined() && x.size() <= 4) return value_text(constant(x));
  return fmt::format("{} {}", x.dtype(), x.shape());
}

/// From the comments "Rule of OP: ..." above the ops. It calls a sole input x, and several a, b, c.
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

const char* note_on(const Record& record) {
  if (record.is_freed()) return "freed";
  if (!record.variable) return record.recomputation ? "recomputed" : "";
  if (is_sharded(record)) return "sharded";
  if (shard_spec_of(record) != nullptr) return "partitioned";
  return record.variable->placement.group ? "replicated" : "";
}

}  // namespace

std::string ranks_of(const ProcessGroup& peers) {
  const auto& reducer = dynamic_cast<const dist::GroupImpl&>(peers);
  return fmt::format("{}", fmt::join(reducer.communicator().job_ranks(), ","));
}

TapeObserver::Note& TapeObserver::note_of(const std::shared_ptr<Record>& record) {
  return notes_.try_emplace(record->number, Note{record}).first->second;
}

TapeObserver::Note& TapeObserver::note_tensor(const Tensor& x) {
  const TensorImpl& cell = TensorImpl::of(x);
  Note& note = note_of(cell.record);
  if (cell.is_variable) buffers_.number_of(cell.value, Buffers::Kind::variable);
  if (node_of(note).value.empty() && cell.value.defined())
    node_of(note).value = value_text(constant(cell.value));
  return note;
}

void TapeObserver::name(const Tensor& x, std::string name) {
  if (!x.is_tracked())
    fail("Recorder: '{}' is not on the tape, since it depends on no variable", name);
  node_of(note_tensor(x)).name = std::move(name);
}

/// Such ops are not part of the tape that the program sees.
bool TapeObserver::is_within_rule() const {
  return Recomputation::is_running_again() || (passes_under_way_ > 0 && !is_pass_recorded_);
}

void TapeObserver::entered(const ModuleCall& call) {
  if (open_calls_.empty()) module_names_.clear();
  const auto known = module_names_.find(call.module);
  const std::string name = known == module_names_.end() ? "" : known->second;
  if (known == module_names_.end()) {
    module_names_.insert(call.modules.begin(), call.modules.end());
    for (const auto& [its_name, variable] : call.variables) {
      std::string& shown = node_of(note_of(TensorImpl::of(variable).record)).name;
      if (shown.empty()) shown = its_name;
    }
  }
  lane_.calls.push_back({name, call.type, line_text(call.where),
                         open_calls_.empty() ? -1 : open_calls_.back(), call.is_barrier});
  open_calls_.push_back(static_cast<int>(lane_.calls.size()) - 1);
}

void TapeObserver::left() {
  if (!open_calls_.empty()) open_calls_.pop_back();  // else the recorder was made within the call
}

void TapeObserver::recorded(const std::shared_ptr<Record>& record, const Array& value,
                            const std::vector<Tensor>& inputs) {
  if (is_within_rule()) return;
  Node& node = note_of(record).node;
  node.value = value_text(constant(value));
  node.call = open_calls_.empty() ? -1 : open_calls_.back();
  node.pass = passes_under_way_ > 0 ? passes_ : 0;
  for (const Tensor& input : inputs) {
    Input& noted = node.inputs.emplace_back();
    if (input.defined() && TensorImpl::of(input).is_variable) note_tensor(input);
    if (input.defined() && !input.is_tracked())
      noted.constant = constant_text(TensorImpl::of(input).value);
  }
}

void TapeObserver::add_nodes(std::vector<std::shared_ptr<Record>> roots) {
  std::map<std::uint64_t, std::shared_ptr<Record>> found;
  while (!roots.empty()) {
    const std::shared_ptr<Record> record = std::move(roots.back());
    roots.pop_back();
    if (!record || note_of(record).place >= 0 || !found.emplace(record->number, record).second)
      continue;
    for (const Edge& edge : record->edges) roots.push_back(edge.source);
  }
  // A variable stands before the first op that uses it, or at the end if none does.
  for (const bool is_leaf : {false, true}) {
    for (const auto& [number, record] : found) {
      if ((record->variable != nullptr) != is_leaf || place_of(*record) >= 0) continue;
      for (const Edge& edge : record->edges) {
        if (!edge.source || place_of(*edge.source) >= 0) continue;
        note_of(edge.source).node.call = note_of(record).node.call;
        note_of(edge.source).node.pass = note_of(record).node.pass;
        add_node(edge.source);
      }
      add_node(record);
    }
  }
}

void TapeObserver::add_node(const std::shared_ptr<Record>& record) {
  Note& note = note_of(record);
  Node node = std::move(note.node);
  node.op = record->variable ? "variable" : record->op;
  node.shape = fmt::format("{} {}", record->output.dtype(), record->output.shape());
  node.line = line_text(record->where);
  node.note = note_on(*record);
  node.rule = rule_of(*record);
  node.saved = saved_by(*record);
  if (record->group) node.joint = fmt::format("{} {}", ranks_of(*record->group), record->ticket);
  const bool was_seen = !node.inputs.empty();
  node.inputs.resize(record->edges.size());
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Edge& edge = record->edges[i];
    if (edge.source) node.inputs[i].node = place_of(*edge.source);
    if (!edge.source && !was_seen && edge.value.size() > 0)
      node.inputs[i].constant = constant_text(edge.value);
  }
  if (record->recomputation) dropped_[record->recomputation.get()].push_back(record);
  note.place = static_cast<int>(lane_.nodes.size());
  lane_.nodes.push_back(std::move(node));
}

/// A variable's memory is there anyway, so it does not count.
std::vector<int> TapeObserver::saved_by(const Record& record) {
  std::set<int> saved{buffers_.number_of(record.output, Buffers::Kind::saved)};
  for (const Edge& edge : record.edges) {
    const bool is_variable = edge.source && edge.source->variable;
    saved.insert(buffers_.number_of(
        edge.claim.redeemed(edge.value),
        is_variable && !edge.claim.whole ? Buffers::Kind::variable : Buffers::Kind::saved));
  }
  saved.erase(-1);
  return {saved.begin(), saved.end()};
}

Lane TapeObserver::finish() {
  std::vector<std::shared_ptr<Record>> alive;
  for (const auto& [number, note] : notes_) {
    const std::shared_ptr<Record> record = note.record.lock();
    if (record && !note.node.value.empty() && (!record->variable || record->variable->trainable))
      alive.push_back(record);
  }
  add_nodes(std::move(alive));
  take_stock();
  lane_.buffer_bytes = buffers_.bytes();
  return std::move(lane_);
}

}  // namespace weft::inspect
