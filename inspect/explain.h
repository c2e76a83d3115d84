// `weft explain`.
#pragma once

#include "inspect/expression.h"

namespace weft::inspect {

struct Question {
  std::optional<std::string> expression;
  std::vector<std::string> values;  ///< as `Assignment` reads them
  int order = 1;
  std::string html;
};

/// Throws the `InputError` that `explain` would on so many ranks.
WEFT_API void check_question(const Question& question, int ranks);

/// Rank 0 prints the tape, the backward pass and a check by finite differences. There it returns
/// whether those agree with the tape.
WEFT_API bool explain(const Question& question, const dist::Group& group);

}  // namespace weft::inspect
