#include "autograd/random/dropout_key.h"

#include "autograd/engine/tape.h"
#include "tensor/backend.h"
#include "tensor/fail.h"

namespace weft {
namespace {

thread_local SampleScope* innermost = nullptr;

}  // namespace

SampleScope::SampleScope(Samples samples) : samples_(samples), outer_(innermost) {
  if (std::min({samples.step, samples.begin, samples.first_view}) < 0 ||
      samples.end < samples.begin || samples.views < 1) {
    fail(
        "SampleScope: needs 0 <= begin <= end, a step and a first view from 0 up, and at least one "
        "view; got rows {} to {}, step {}, first view {} and {} views",
        samples.begin, samples.end, samples.step, samples.first_view, samples.views);
  }
  innermost = this;
}

SampleScope::~SampleScope() { innermost = outer_; }

std::optional<DropoutKey> DropoutKey::peek() {
  if (innermost == nullptr) return std::nullopt;
  return DropoutKey{innermost->samples_, innermost->layers_};
}

std::optional<DropoutKey> DropoutKey::next() {
  if (innermost == nullptr) return std::nullopt;
  return DropoutKey{innermost->samples_, innermost->layers_++};
}

Tensor DropoutKey::during(const std::function<Tensor()>& pass) const {
  SampleScope scope(samples);
  scope.layers_ = layer;
  Tensor result = pass();
  if (scope.outer_ != nullptr) scope.outer_->layers_ = scope.layers_;
  return result;
}

Tensor DropoutKey::uniform(const char* op, const Shape& shape, Device device) const {
  const std::int64_t rows = samples.end - samples.begin;
  if (shape.empty() || shape[0] != Shape{samples.views, rows}.elements()) {
    fail("{}: the sample scope has {} rows for each of {} views along dimension 0, got shape {}",
         op, rows, samples.views, shape);
  }
  const Array out = Array::empty(shape, DType::f32, device);
  const RandomKey key = RandomKey(samples.seed, Purpose::layers)[samples.step][layer];
  for (std::int64_t view = 0; view < samples.views && rows > 0; ++view) {
    const std::int64_t first = Shape{samples.begin, out.size() / shape[0]}.elements();
    backend(device).random(Distribution::uniform, key[samples.first_view + view], first,
                           out.slice(0, view * rows, (view + 1) * rows));
  }
  return constant(out);
}

}  // namespace weft
