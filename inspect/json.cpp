// Transcripts as JSON, for other ranks and for the page. Nothing reads it from a file.
#include <nlohmann/json.hpp>

#include "inspect/transcript.h"

namespace weft::inspect {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Value, text, buffer)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Input, node, constant)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Node, op, name, shape, value, line, note, rule, inputs, saved,
                                   call, pass, joint)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Call, name, type, line, parent, is_barrier)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Share, to, contribution, sum, before, awaited)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Step, kind, pass, node, gradient, shares, bytes, joint, freed,
                                   restored, saved_bytes, gradient_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Lane, rank, nodes, calls, steps, buffer_bytes)

namespace {

std::string dumped(const nlohmann::json& json) {
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

std::string json_of(const std::vector<Lane>& lanes) { return dumped(lanes); }
std::string json_of(const std::string& text) { return dumped(text); }

std::vector<Lane> lanes_from(std::string_view json) { return nlohmann::json::parse(json); }

}  // namespace weft::inspect
