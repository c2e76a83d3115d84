// A recording as JSON, for other ranks and for the page. It is never read from a file.
#include <nlohmann/json.hpp>

#include "inspect/tape_log.h"

namespace weft::inspect {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Value, text, buffer)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Input, node, constant)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Node, op, name, shape, value, line, note, rule, inputs, saved,
                                   call, pass, collective_id)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Call, name, type, line, parent, is_barrier)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Contribution, to, value, sum, before, awaited)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Step, kind, pass, node, gradient, contributions, bytes,
                                   collective_id, freed, restored, saved_bytes, gradient_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankTape, rank, nodes, calls, steps, buffer_bytes)

std::string to_json_text(const TapeLog& tape_log) {
  const nlohmann::json json{
      {"title", tape_log.title}, {"shows_lines", tape_log.shows_lines}, {"tapes", tape_log.tapes}};
  std::string text;
  for (const char c : json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace))
    c == '<' ? text += "\\u003c" : text += c;
  return text;
}

RankTape first_tape_in(std::string_view json) { return nlohmann::json::parse(json)["tapes"][0]; }

}  // namespace weft::inspect
