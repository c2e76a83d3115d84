#include "autograd/debug/anomaly.h"

#include <weft/autograd/ops.h>

#include "tensor/fail.h"

namespace weft {
namespace {

bool is_in_weft(std::string_view file) {
  constexpr std::string_view self = __FILE__;
  constexpr std::string_view root = self.substr(0, self.rfind("autograd/"));
  constexpr std::array folders{"autograd/", "dist/",     "nn/",      "losses/",
                               "optim/",    "datasets/", "training/"};
  return file.starts_with(root) &&
         std::any_of(folders.begin(), folders.end(), [&](const char* folder) {
           return file.substr(root.size()).starts_with(folder);
         });
}

bool has_nan(const Tensor& x) {
  const Scoped off(context().checks_anomalies, false);
  const Scoped tracing(context().active.tracer, nullptr);
  return x.defined() && is_floating(x.dtype()) && any(is_nan(x)).item<bool>();
}

}  // namespace

Source line_in_program(Source where) {
  Source& last_in_program = context().last_line_in_program;
  if (where.line() != 0 && !is_in_weft(where.file_name())) last_in_program = where;
  return last_in_program.line() == 0 ? where : last_in_program;
}

void check_result(const char* op, Source where, const Array& value,
                  std::span<const Tensor> inputs) {
  if (!has_nan(constant(value))) return;
  const auto given = std::find_if(inputs.begin(), inputs.end(), has_nan);
  if (given == inputs.end()) fail("anomaly: {} at {} made a NaN", op, to_string(where));
  fail("anomaly: {} at {} was given a NaN from outside the check, in its input of shape {}", op,
       to_string(where), given->shape());
}

void check_contribution(const Record& from, const Tensor& gradient) {
  if (!has_nan(gradient)) return;
  fail("anomaly: in backward, the rule of {} at {} made a NaN, for its input of shape {}", from.op,
       to_string(from.where), gradient.shape());
}

}  // namespace weft
