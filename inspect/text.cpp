// A tape and its backward passes as plain text.
#include <functional>

#include "inspect/tape_log.h"
#include "io/text.h"
#include "tensor/fail.h"

namespace weft::inspect {
namespace {

using Cells = std::vector<std::string>;

std::string for_each_rank(const TapeLog& tape_log,
                          const std::function<std::string(const RankTape&)>& text_of) {
  std::string all;
  for (const RankTape& tape : tape_log.tapes) {
    const std::string text = text_of(tape);
    if (tape_log.tapes.size() > 1 && !text.empty())
      all += fmt::format("{}On rank {}:\n", all.empty() ? "" : "\n", tape.rank);
    all += text;
  }
  return all;
}

Cells cells_of(const RankTape& tape, const Row& row) {
  const Node& last = tape.nodes[row.nodes.back()];
  const auto collectives = std::ranges::count_if(
      row.nodes, [&](int node) { return !tape.nodes[node].collective_id.empty(); });
  const std::int64_t saved = tape.saved_by(row.nodes);
  Cells cells{fmt::format("#{}", row.nodes.back() + 1), "", shape_text(last), last.value,
              saved == 0 ? "" : bytes_text(saved)};
  Cells notes;
  if (row.call >= 0) {
    const Call& call = tape.calls[row.call];
    cells[1] = call_text(call);
    cells.push_back(call.line);
    notes = {fmt::format("{} folded", row.nodes.size()), call.is_barrier ? "backward barrier" : "",
             collectives > 0 ? fmt::format("{} collective", collectives) : ""};
  } else {
    cells[1] = fmt::format("{}{}{}", last.name, last.name.empty() ? "" : " = ",
                           tape.expression(row.nodes.back()));
    cells.push_back(last.line);
    const Call* barrier = last.op == "variable" ? tape.barrier_around(last.call) : nullptr;
    notes = {collectives > 0 ? "collective" : "", last.note,
             barrier != nullptr ? "in the barrier of " + call_text(*barrier) : ""};
  }
  std::erase(notes, "");
  cells.push_back(fmt::format("{}", fmt::join(notes, ", ")));
  return cells;
}

std::string contribution_text(const RankTape& tape, const Step& step, const Contribution& term) {
  std::string text = fmt::format("{} gets {}", tape.label(term.to), term.value.text);
  if (term.value.buffer == step.gradient.buffer) text += ", in g's own buffer";
  if (!term.before.empty())
    text += fmt::format("; with {} that makes {}", term.before, term.sum.text);
  if (term.awaited > 0) text += fmt::format("; {} more to come", term.awaited);
  return text;
}

Cells lines_of(const RankTape& tape, const Step& step) {
  Cells labels;
  for (const Contribution& term : step.contributions) labels.push_back(tape.label(term.to));
  if (step.kind == "gather") return {"the ranks gather a module's sharded variables again"};
  if (step.kind == "recompute") return {"the forward runs again, for the values that it dropped"};
  if (step.kind == "bucket") {
    return {fmt::format("a bucket of {} is summed over the ranks: {}", bytes_text(step.bytes),
                        fmt::join(labels, ", "))};
  }
  Cells lines;
  if (step.kind == "rule") {
    const Node& node = tape.nodes[step.node];
    lines.push_back(fmt::format("{} = {} has g = {}{}{}", tape.label(step.node),
                                tape.expression(step.node), step.gradient.text,
                                node.rule.empty() ? "" : ", and the rule ", node.rule));
  }
  for (const Contribution& term : step.contributions) {
    if (step.kind == "result") {
      lines.push_back(fmt::format("the gradient of {} is {}{}", tape.label(term.to), term.sum.text,
                                  term.awaited > 0 ? ", on this rank alone" : ""));
    } else if (step.kind == "seed") {
      lines.push_back(
          fmt::format("{} starts with the seed {}", tape.label(term.to), term.sum.text));
    } else {
      lines.push_back("    " + contribution_text(tape, step, term));
    }
  }
  return lines;
}

}  // namespace

std::string format_table(const std::vector<Cells>& rows) {
  Cells lines(rows.size());
  for (std::size_t column = 0; column < rows.front().size(); ++column) {
    const auto is_blank = [&](const Cells& row) { return row[column].empty(); };
    if (std::all_of(rows.begin() + 1, rows.end(), is_blank)) continue;
    std::size_t width = 0;
    for (const Cells& row : rows) {
      const auto starts_character = [](unsigned char c) { return c >> 6 != 2; };
      width = std::max<std::size_t>(
          width, std::ranges::count_if(io::printable(row[column]), starts_character));
    }
    for (std::size_t i = 0; i < rows.size(); ++i)
      lines[i] += fmt::format("  {:{}}", io::printable(rows[i][column]), width);
  }
  std::string text;
  for (const std::string& line : lines)
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  return text;
}

std::string shape_text(const Node& node) {
  return node.global_shape.empty() ? node.shape : node.shape + " of global " + node.global_shape;
}

std::string call_text(const Call& call) {
  return call.name.empty() ? call.type : fmt::format("{}: {}", call.name, call.type);
}

std::string table_text(const TapeLog& tape_log, int depth, std::optional<int> pass) {
  return for_each_rank(tape_log, [&](const RankTape& tape) {
    std::vector<Cells> rows{{"", "Record", "Shape", "Value", "Saves", "Line", ""}};
    for (const Row& row : rows_of(tape, depth)) {
      if (pass && tape.nodes[row.nodes.back()].pass != pass) continue;
      rows.push_back(cells_of(tape, row));
      if (!tape_log.shows_lines) rows.back()[5].clear();
    }
    std::string text = rows.size() == 1 ? "  There is no record.\n" : format_table(rows);
    if (!tape_log.shows_lines) return text;
    for (const auto& [shape, line] : tape.gathers)
      text += fmt::format("  An implicit gather of {} at {}\n", shape, io::printable(line));
    return text;
  });
}

std::string steps_text(const TapeLog& tape_log, std::optional<int> pass) {
  return for_each_rank(tape_log, [&](const RankTape& tape) {
    std::string text;
    for (const Step& step : tape.steps) {
      if (pass && step.pass != pass) continue;
      if (step.kind == "seed" && !text.empty()) text += '\n';
      for (const std::string& line : lines_of(tape, step))
        text += fmt::format("  {}\n", io::printable(line));
    }
    return text;
  });
}

std::string Tape::table(FoldOptions options) const {
  return table_text(*log_, depth_of(*log_, options));
}

std::string Tape::steps() const { return steps_text(*log_); }

}  // namespace weft::inspect
