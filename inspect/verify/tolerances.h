// Which differences between two runs are faults, and which are rounding.
#pragma once

#include <optional>

#include "inspect/verify/measurements.h"

namespace weft::inspect {

/// The relative noise that the perturbed run adds to the weights after each step. It moves the
/// activations somewhat further than another order of summation does.
double perturbation(Precision precision);

/// The difference over the reference's norm. A tensor that is tiny beside the others is measured
/// against a part of their norm, since one that should be zero holds only rounding errors.
double relative_error(const Measurement& measurement);

/// The first measurement that rounding does not explain. Those of the `perturbed` run, if there are
/// any, show how far rounding goes in this program.
std::optional<Measurement> first_fault(const std::vector<Measurement>& measurements,
                                       const std::vector<Measurement>& perturbed = {});

/// Whether the error is one that no sensitivity to rounding may excuse, since that would hide real
/// faults too.
bool is_too_large_to_excuse(const Measurement& measurement);

}  // namespace weft::inspect
