#include "tensor/fused.h"

#include "tensor/backend.h"
#include "tensor/fail.h"

namespace weft {
namespace {

/// The keys, on the device that runs the augmentation kernels for their samples.
ViewKeys on_augmenting_device(const ViewKeys& rows) {
  if (has_fused(rows.samples.device(), Fused::augmentation)) return rows;
  return {rows.key, rows.epoch.to(Device::cpu()), rows.samples.to(Device::cpu()), rows.first_view};
}

}  // namespace

void Backend::missing(const char* kernel) const {
  fail("{}: the backend '{}' does not implement this fused kernel", kernel, describe());
}

bool has_fused(Device device, Fused group) { return backend(device).has(group); }

void fused_update(const ParameterUpdate& step) { backend(step.weight.device()).update(step); }

void fused_count_step(const Array& lr, const Array& steps) {
  backend(steps.device()).count_step(lr, steps);
}

Array fused_schedule(const formulas::WarmupCosine& formula, const Array& steps) {
  Array out = Array::empty(steps.shape(), DType::f64, steps.device());
  backend(out.device()).schedule(formula, steps.contiguous(), out);
  return out;
}

Array augmented_views(const ViewKeys& rows, ViewSource source,
                      const std::optional<formulas::ColorRecipe>& color, const Shape& shape,
                      DType dtype) {
  const ViewKeys keys = on_augmenting_device(rows);
  const Array out = Array::empty(shape, channels_last(4), dtype, keys.samples.device());
  const formulas::ViewRecipe recipe = source.recipe;
  source.images = source.images.to(out.device());
  if (color) {  // erasing and normalising come last, so the colour kernel does them
    source.recipe.erase_probability = 0;
    std::ranges::fill(source.stats, formulas::ChannelStats{0, 1});
  }
  backend(out.device()).augment(keys, source, out);
  if (color) backend(out.device()).augment_color(keys, recipe, *color, out);
  return out.to(rows.samples.device());
}

Array uniform_rows(const ViewKeys& rows, const Shape& shape) {
  const ViewKeys keys = on_augmenting_device(rows);
  const Array out = Array::empty(shape, DType::f64, keys.samples.device());
  backend(out.device()).uniform_rows(keys, out);
  return out.to(rows.samples.device());
}

}  // namespace weft
