#include <nlohmann/json.hpp>
#include <ostream>

#include "dist/group_impl.h"
#include "inspect/tape_observer.h"
#include "io/files.h"
#include "tensor/fail.h"

namespace weft::inspect {

#include "inspect/viewer.h"  // the files of viewer/, as strings

using Json = nlohmann::json;

// A recording is JSON for other ranks and for the page. It is never read from a file.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Value, text, buffer)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Input, node, constant)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Node, op, name, shape, global_shape, value, line, note, rule,
                                   inputs, saved, call, pass, collective_id)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gather, shape, line)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Call, name, type, line, parent, is_barrier)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Contribution, to, value, sum, before, awaited)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Step, kind, pass, node, gradient, contributions, bytes,
                                   collective_id, freed, restored, saved_bytes, gradient_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankTape, rank, nodes, calls, gathers, steps, buffer_bytes)

Recorder::Recorder(dist::Group group) : group_(std::move(group)) {
  if (context().active.observer != nullptr)
    fail("Recorder: another one is recording this thread; finish that one first");
  observer_ = std::make_unique<detail::TapeObserver>();
  context().active.observer = observer_.get();
}

Recorder::~Recorder() {
  if (observer_) context().active.observer = nullptr;
}

void Recorder::name(const Tensor& x, std::string name) {
  if (!observer_) fail("Recorder: it has finished; give names before that");
  observer_->name(x, std::move(name));
}

Tape Recorder::finish(Source where) {
  if (!observer_) fail("Recorder: it has finished already; make another");
  context().active.observer = nullptr;
  TapeLog log{{std::exchange(observer_, nullptr)->finish()}};
  if (group_.size() == 1) return log.to_tape();

  dist::Communicator& ranks = dist::GroupImpl::of(group_)->communicator();
  log.tapes.front().rank = ranks.job_ranks()[group_.rank()];
  log.is_on_rank_zero = group_.rank() == 0;
  const std::string own =
      Json(log.tapes.front()).dump(-1, ' ', false, Json::error_handler_t::replace);
  log.tapes.clear();
  for (const std::string& theirs : ranks.all_gather_bytes({"finish a tape", to_string(where)}, own))
    log.tapes.push_back(Json::parse(theirs).get<RankTape>());
  return log.to_tape();
}

Tape tape_of(const Tensor& output) {
  if (!output.is_tracked()) fail("tape_of: the tensor depends on no variable, so it has no tape");
  detail::TapeObserver observer;
  observer.name(output, "");
  return TapeLog{{observer.finish()}}.to_tape();
}

std::string Tape::html(FoldOptions options) const {
  const Json recording{
      {"title", log_->title}, {"shows_lines", log_->shows_lines}, {"tapes", log_->tapes}};
  std::string escaped;  // with no literal '<', it is safe inside a script element
  for (const char c : recording.dump(-1, ' ', false, Json::error_handler_t::replace))
    c == '<' ? escaped += "\\u003c" : escaped += c;
  return fmt::format(
      "{}<style>\n{}</style>\n"
      "<script id=\"recording\" type=\"application/json\" data-depth=\"{}\">{}</script>\n"
      "<script>\n{}{}{}{}</script>\n",
      page_html, page_css, depth_of(*log_, options), escaped, replay_js, tape_view_js,
      step_panel_js, page_js);
}

void Tape::save(const std::filesystem::path& path, FoldOptions options) const {
  const std::filesystem::path kind = path.extension();
  if (kind != ".html" && kind != ".dot" && kind != ".txt")
    fail<InputError>("Tape: the name {} must end in .html, .dot or .txt", path.string());
  if (!log_->is_on_rank_zero) return;
  io::write_atomically(path, kind == ".html"  ? html(options)
                             : kind == ".dot" ? graphviz(options)
                                              : fmt::format("{}\n{}", table(options), steps()));
}

std::ostream& operator<<(std::ostream& out, const Tape& tape) {
  const std::string steps = tape.steps();
  return out << tape.table() << (steps.empty() ? "" : "\n") << steps;
}

}  // namespace weft::inspect
