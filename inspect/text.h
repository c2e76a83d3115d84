#pragma once

#include "inspect/transcript.h"

namespace weft::inspect {

/// Lines in which the cells stand in columns. A column that is empty below its heading is left out.
std::string in_columns(const std::vector<std::vector<std::string>>& rows);

/// "layer1: Sequential".
std::string call_text(const Call& call);

/// As `Tape::table`, for the records that a pass has made, or with 0 for the forward's.
std::string table_text(const Transcript& transcript, int depth, std::optional<int> pass = {});
std::string steps_text(const Transcript& transcript, std::optional<int> pass = {});

}  // namespace weft::inspect
