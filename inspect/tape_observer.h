#pragma once

#include <unordered_map>

#include "autograd/debug/observer.h"
#include "inspect/buffer_tracker.h"

namespace weft::detail {

/// Builds one rank's `RankTape`. For a new record, it stores only what the tape itself does not
/// keep. The record becomes a node later, when a pass is about to reach it or at the end. By then
/// it is known whether it is still alive, what it has saved, and whether it is a collective.
class TapeObserver final : public Observer {
 public:
  void name(const Tensor& x, std::string name);
  inspect::RankTape finish();

  // These are in observe_forward.cpp.
  void entered(const ModuleCall& call) override;
  void left() override;
  void recorded(const std::shared_ptr<Record>& record, const Array& value,
                std::span<const Tensor> inputs) override;
  void made_global(const Tensor& x) override;
  void gathers_global(const Tensor& x, Source where) override;

  // These are in observe_backward.cpp.
  bool pass_begins(const std::shared_ptr<Record>& root, bool is_recorded) override;
  void gathers(const ProcessGroup& group) override;
  void rule_begins(const Record& record, const Tensor& gradient, const Array* divisor) override;
  void delivered(const Delivery& delivery) override;
  void bucket_starts(const ProcessGroup& group, const std::vector<std::shared_ptr<Record>>& leaves,
                     std::int64_t bytes) override;
  void finished(const GradientTable& result) override;
  void pass_ends() override { --active_passes_; }

 private:
  struct Entry {
    std::weak_ptr<Record> record;
    inspect::Node node = {};
    int index = -1;  ///< in `tape_.nodes`, once the node has moved there
  };

  Entry& entry_of(const std::shared_ptr<Record>& record);
  inspect::Node& node_of(Entry& entry) {
    return entry.index < 0 ? entry.node : tape_.nodes[entry.index];
  }
  Entry& observe_tensor(const Tensor& x);
  bool is_within_rule() const;
  /// Makes nodes of these records, and of all that they depend on.
  void add_nodes(std::vector<std::shared_ptr<Record>> roots);
  void add_node(const std::shared_ptr<Record>& record);
  std::vector<int> saved_by(const Record& record);
  int index_of(const Record& record) const { return entries_.at(record.number).index; }

  inspect::Step& add_step(const char* kind, const ProcessGroup* group = nullptr);
  void measure_memory();
  inspect::Value value_of(const Tensor& gradient);

  inspect::RankTape tape_;
  inspect::BufferTracker buffers_;
  std::map<std::uint64_t, Entry> entries_;  // by the records' numbers
  std::map<const void*, std::string> module_names_;
  std::vector<int> open_calls_;
  std::map<const Recomputation*, std::vector<std::weak_ptr<Record>>> dropped_;

  int passes_ = 0;
  int active_passes_ = 0;
  bool is_pass_recorded_ = false;
  std::size_t current_step_ = 0;    // the step that receives the next contributions
  std::size_t measured_steps_ = 0;  // the number of steps whose memory is known
  std::unordered_map<int, std::string> sums_;
  std::map<std::string, int> collective_counts_;
};

/// The global ranks of a group's members, as in "0,1".
std::string ranks_of(const ProcessGroup& group);

}  // namespace weft::detail
