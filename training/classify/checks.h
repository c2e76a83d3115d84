// Each of these throws the `InputError` that a function of training/classify.h would, so that it is
// reported before any long work, and before any rank starts.
#pragma once

#include <weft/training/classify.h>

namespace weft::training {

WEFT_API void check_fit(const FitOptions& options);
WEFT_API void check_predict(const PredictOptions& options);

void check_penalty(std::optional<double> penalty);

}  // namespace weft::training
