// The scopes that set the execution context.
#include "autograd/engine/context.h"

#include "tensor/fail.h"

namespace weft {

thread_local constinit Context context_of_this_thread;

NoGrad::NoGrad() : was_recording_(std::exchange(context().is_recording, false)) {}
NoGrad::~NoGrad() { context().is_recording = was_recording_; }

MixedPrecision::MixedPrecision(bool on) : was_on_(std::exchange(context().autocasts, on)) {}
MixedPrecision::~MixedPrecision() { context().autocasts = was_on_; }
bool MixedPrecision::is_on() { return context().autocasts; }

AnomalyCheck::AnomalyCheck(bool on) : was_on_(std::exchange(context().checks_anomalies, on)) {}
AnomalyCheck::~AnomalyCheck() {
  context().checks_anomalies = was_on_;
  if (!was_on_) context().last_line_in_program = {};
}
bool AnomalyCheck::is_on() { return context().checks_anomalies; }

SampleScope::SampleScope(Samples samples) {
  if (std::min({samples.step, samples.begin, samples.first_view}) < 0 ||
      samples.end < samples.begin || samples.views < 1) {
    fail(
        "SampleScope: needs 0 <= begin <= end, a step and a first view from 0 up, and at least one "
        "view; got rows {} to {}, step {}, first view {} and {} views",
        samples.begin, samples.end, samples.step, samples.first_view, samples.views);
  }
  outer_ = std::exchange(context().dropout, DropoutKey{samples, 0});
}
SampleScope::~SampleScope() { context().dropout = outer_; }

}  // namespace weft
