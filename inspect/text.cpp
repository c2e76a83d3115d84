// A tape, and its passes, for the terminal.
#include "inspect/text.h"

#include <fmt/ranges.h>

#include <functional>

#include "io/text.h"
#include "tensor/fail.h"

namespace weft::inspect {
namespace {

using Cells = std::vector<std::string>;

std::string each_lane(const Transcript& transcript,
                      const std::function<std::string(const Lane&)>& text_of) {
  std::string all;
  for (const Lane& lane : transcript.lanes) {
    const std::string text = text_of(lane);
    if (transcript.lanes.size() > 1 && !text.empty())
      all += fmt::format("{}On rank {}:\n", all.empty() ? "" : "\n", lane.rank);
    all += text;
  }
  return all;
}

std::string barrier_note(const Lane& lane, int call) {
  for (; call >= 0; call = lane.calls[call].parent) {
    if (lane.calls[call].is_barrier) return "in the barrier of " + call_text(lane.calls[call]);
  }
  return "";
}

Cells cells_of(const Lane& lane, const Row& row) {
  const Node& last = lane.nodes[row.nodes.back()];
  const auto collectives =
      std::ranges::count_if(row.nodes, [&](int node) { return !lane.nodes[node].joint.empty(); });
  const std::int64_t saved = lane.saved_by(row.nodes);
  Cells cells{fmt::format("#{}", row.nodes.back() + 1), "", last.shape, last.value,
              saved == 0 ? "" : bytes_text(saved)};
  Cells notes;
  if (row.call >= 0) {
    const Call& call = lane.calls[row.call];
    cells[1] = call_text(call);
    cells.push_back(call.line);
    notes = {fmt::format("{} folded", row.nodes.size()), call.is_barrier ? "backward barrier" : "",
             collectives > 0 ? fmt::format("{} collective", collectives) : ""};
  } else {
    cells[1] = fmt::format("{}{}{}", last.name, last.name.empty() ? "" : " = ",
                           lane.expression(row.nodes.back()));
    cells.push_back(last.line);
    notes = {collectives > 0 ? "collective" : "", last.note,
             last.op == "variable" ? barrier_note(lane, last.call) : ""};
  }
  std::erase(notes, "");
  cells.push_back(fmt::format("{}", fmt::join(notes, ", ")));
  return cells;
}

std::string share_text(const Lane& lane, const Step& step, const Share& share) {
  std::string text = fmt::format("{} gets {}", lane.label(share.to), share.contribution.text);
  if (share.contribution.buffer == step.gradient.buffer) text += ", in g's own buffer";
  if (!share.before.empty())
    text += fmt::format("; with {} that makes {}", share.before, share.sum.text);
  if (share.awaited > 0) text += fmt::format("; {} more to come", share.awaited);
  return text;
}

Cells lines_of(const Lane& lane, const Step& step) {
  Cells labels;
  for (const Share& share : step.shares) labels.push_back(lane.label(share.to));
  if (step.kind == "gather") return {"the ranks gather a module's sharded variables again"};
  if (step.kind == "recompute") return {"the forward runs again, for the values that it dropped"};
  if (step.kind == "bucket") {
    return {fmt::format("a bucket of {} is averaged over the ranks: {}", bytes_text(step.bytes),
                        fmt::join(labels, ", "))};
  }
  Cells lines;
  if (step.kind == "rule") {
    const Node& node = lane.nodes[step.node];
    lines.push_back(fmt::format("{} = {} has g = {}{}{}", lane.label(step.node),
                                lane.expression(step.node), step.gradient.text,
                                node.rule.empty() ? "" : ", and the rule ", node.rule));
  }
  for (const Share& share : step.shares) {
    if (step.kind == "result") {
      lines.push_back(fmt::format("the gradient of {} is {}{}", lane.label(share.to),
                                  share.sum.text, share.awaited > 0 ? ", on this rank alone" : ""));
    } else if (step.kind == "seed") {
      lines.push_back(
          fmt::format("{} starts with the seed {}", lane.label(share.to), share.sum.text));
    } else {
      lines.push_back("    " + share_text(lane, step, share));
    }
  }
  return lines;
}

}  // namespace

std::string in_columns(const std::vector<Cells>& rows) {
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

std::string call_text(const Call& call) {
  return call.name.empty() ? call.type : fmt::format("{}: {}", call.name, call.type);
}

std::string table_text(const Transcript& transcript, int depth, std::optional<int> pass) {
  return each_lane(transcript, [&](const Lane& lane) {
    std::vector<Cells> rows{{"", "Record", "Shape", "Value", "Saves", "Line", ""}};
    for (const Row& row : rows_of(lane, depth)) {
      if (pass && lane.nodes[row.nodes.back()].pass != pass) continue;
      rows.push_back(cells_of(lane, row));
      if (!transcript.shows_lines) rows.back()[5].clear();
    }
    return rows.size() == 1 ? "  There is no record.\n" : in_columns(rows);
  });
}

std::string steps_text(const Transcript& transcript, std::optional<int> pass) {
  return each_lane(transcript, [&](const Lane& lane) {
    std::string text;
    for (const Step& step : lane.steps) {
      if (pass && step.pass != pass) continue;
      if (step.kind == "seed" && !text.empty()) text += '\n';
      for (const std::string& line : lines_of(lane, step))
        text += fmt::format("  {}\n", io::printable(line));
    }
    return text;
  });
}

std::string Tape::table(FoldOptions options) const {
  return table_text(*transcript_, depth_of(*transcript_, options));
}

std::string Tape::steps() const { return steps_text(*transcript_); }

}  // namespace weft::inspect
