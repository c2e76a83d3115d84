#pragma once

#include <unordered_map>

#include "autograd/debug/observer.h"
#include "inspect/buffers.h"

namespace weft::inspect {

/// Writes one rank's lane. Of a new record it only notes what the tape itself does not keep. The
/// record becomes a node later, when a pass is about to reach it, or at the end: by then it is
/// known whether it is still alive, what it has saved, and whether it is a collective.
class TapeObserver final : public Observer {
 public:
  void name(const Tensor& x, std::string name);
  Lane finish();

  // tape_notes.cpp
  void entered(const ModuleCall& call) override;
  void left() override;
  void recorded(const std::shared_ptr<Record>& record, const Array& value,
                std::span<const Tensor> inputs) override;

  // pass_notes.cpp
  bool pass_begins(const std::shared_ptr<Record>& root, bool is_recorded) override;
  void gathers(const ProcessGroup& peers) override;
  void rule_begins(const Record& record, const Tensor& gradient) override;
  void delivered(const Delivery& delivery) override;
  void bucket_starts(const ProcessGroup& peers, const std::vector<std::shared_ptr<Record>>& leaves,
                     std::int64_t bytes) override;
  void finished(const GradientTable& result) override;
  void pass_ends() override { --passes_under_way_; }

 private:
  struct Note {
    std::weak_ptr<Record> record;
    Node node = {};
    int place = -1;  ///< in the lane, which from then on has the node
  };

  Note& note_of(const std::shared_ptr<Record>& record);
  Node& node_of(Note& note) { return note.place < 0 ? note.node : lane_.nodes[note.place]; }
  Note& note_tensor(const Tensor& x);
  bool is_within_rule() const;
  /// Makes nodes of these records, and of all that they depend on.
  void add_nodes(std::vector<std::shared_ptr<Record>> roots);
  void add_node(const std::shared_ptr<Record>& record);
  std::vector<int> saved_by(const Record& record);
  int place_of(const Record& record) const { return notes_.at(record.number).place; }

  Step& add_step(const char* kind, const ProcessGroup* peers = nullptr);
  void take_stock();
  Value value_of(const Tensor& gradient);

  Lane lane_;
  Buffers buffers_;
  std::map<std::uint64_t, Note> notes_;  // by the records' numbers
  std::map<const void*, std::string> module_names_;
  std::vector<int> open_calls_;
  std::map<const Recomputation*, std::vector<std::weak_ptr<Record>>> dropped_;

  int passes_ = 0;
  int passes_under_way_ = 0;
  bool is_pass_recorded_ = false;
  std::size_t delivering_ = 0;  // the step whose contributions come now
  std::size_t stocked_ = 0;     // the steps whose memory is known
  std::unordered_map<int, std::string> sums_;
  std::map<std::string, int> meetings_;
};

/// The job's ranks among them, as in "0,1".
std::string ranks_of(const ProcessGroup& peers);

}  // namespace weft::inspect
