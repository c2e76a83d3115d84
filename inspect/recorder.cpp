#include <ostream>

#include "dist/group_impl.h"
#include "inspect/scribe.h"
#include "io/files.h"
#include "tensor/fail.h"

namespace weft::inspect {

Recorder::Recorder(dist::Group group) : group_(std::move(group)) {
  if (Observer::current() != nullptr)
    fail("Recorder: another one is watching this thread; finish that first");
  scribe_ = std::make_unique<TapeObserver>();
  Observer::current() = scribe_.get();
}

Recorder::~Recorder() {
  if (scribe_) Observer::current() = nullptr;
}

void Recorder::name(const Tensor& x, std::string name) {
  if (!scribe_) fail("Recorder: it has finished; give names before that");
  scribe_->name(x, std::move(name));
}

Tape Recorder::finish(Source where) {
  if (!scribe_) fail("Recorder: it has finished already; make another");
  Observer::current() = nullptr;
  Transcript transcript{{std::exchange(scribe_, nullptr)->finish()}};
  if (group_.size() == 1) return Transcript::make(std::move(transcript));

  dist::Communicator& ranks = dist::GroupImpl::of(group_)->communicator();
  transcript.lanes.front().rank = ranks.job_ranks()[group_.rank()];
  transcript.is_rank_zeros = group_.rank() == 0;
  const std::string own = json_of(std::exchange(transcript.lanes, {}));
  for (const dist::Communicator::Bytes& bytes :
       ranks.all_gather_bytes({"finish a tape", to_string(where)}, std::as_bytes(std::span(own)))) {
    transcript.lanes.push_back(
        lanes_from({reinterpret_cast<const char*>(bytes.data()), bytes.size()}).front());
  }
  return Transcript::make(std::move(transcript));
}

Tape tape_of(const Tensor& output) {
  if (!output.is_tracked()) fail("tape_of: the tensor depends on no variable, so it has no tape");
  TapeObserver scribe;
  scribe.name(output, "");
  return Transcript::make({{scribe.finish()}});
}

void Tape::save(const std::filesystem::path& path, FoldOptions options) const {
  const std::filesystem::path kind = path.extension();
  if (kind != ".html" && kind != ".dot" && kind != ".txt")
    fail<InputError>("Tape: the name {} must end in .html, .dot or .txt", path.string());
  if (!transcript_->is_rank_zeros) return;
  io::write_whole(path, kind == ".html"  ? html(options)
                        : kind == ".dot" ? graphviz(options)
                                         : fmt::format("{}\n{}", table(options), steps()));
}

std::ostream& operator<<(std::ostream& out, const Tape& tape) {
  const std::string steps = tape.steps();
  return out << tape.table() << (steps.empty() ? "" : "\n") << steps;
}

}  // namespace weft::inspect
