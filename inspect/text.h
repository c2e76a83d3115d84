#pragma once

#include "inspect/tape_log.h"

namespace weft::inspect {

/// Aligns the cells in columns. A column that is empty below its heading is left out.
std::string format_table(const std::vector<std::vector<std::string>>& rows);

/// Formats a call, as in "layer1: Sequential".
std::string call_text(const Call& call);

/// Like `Tape::table`. With a `pass`, it shows only that pass's records; 0 is the forward pass.
std::string table_text(const TapeLog& tape_log, int depth, std::optional<int> pass = {});
std::string steps_text(const TapeLog& tape_log, std::optional<int> pass = {});

}  // namespace weft::inspect
