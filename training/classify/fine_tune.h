// The options of `fine_tune`, which training/classify.h declares.
#pragma once

#include <weft/training/classify.h>

namespace weft::training {

/// Throws an `InputError` that names the flag of any value that is out of range.
void check_tuning(const FineTuneOptions& options);

/// The options' learning rate, or else the default for this encoder.
double peak_lr(Pretrained& model, const FineTuneOptions& options);

}  // namespace weft::training
