// A backend's optional fused kernels: their groups, and the arguments of those for the optimizers
// and the augmentations.
#pragma once

#include "tensor/array.h"
#include "tensor/kernels/color_augmentation.h"
#include "tensor/kernels/optimizers.h"

namespace weft {

/// The groups of fused kernels that a backend may leave out. Each has a plain twin as its fallback.
enum class Fused : std::uint8_t {
  softmax,
  batch_norm,
  layer_norm,
  characteristic_function,
  optimizers,
  schedule,
  augmentation
};

bool has_fused(Device device, Fused group);

/// What changes from one optimizer step to the next, as scalars on the device or on the CPU.
struct StepScalars {
  Array lr;           ///< f64; the step is skipped unless `formulas::is_valid_lr`
  Array steps;        ///< f64, including the current one
  Array clip_factor;  ///< multiplies the gradient, and has its dtype
};

/// One parameter's optimizer step, in place, on dense arrays that have one layout.
struct ParameterUpdate {
  std::variant<formulas::SgdUpdate, formulas::AdamWUpdate> formula;
  StepScalars scalars;
  Array weight;
  Array gradient;
  std::array<Array, 2> state = {};  ///< SGD's momentum buffer, if it has one, or Adam's moments

  /// Calls `body(the formula as its own type, the state that it uses...)`.
  void visit(const auto& body) const {
    if (formula.index() == 1) return body(std::get<1>(formula), state[0], state[1]);
    state[0].defined() ? body(std::get<0>(formula), state[0]) : body(std::get<0>(formula));
  }
};

/// Row v · samples + s of a batch of views has the key `key[epoch][samples[s]][first_view + v]`.
struct ViewKeys {
  RandomKey key;
  Array epoch;    ///< an i64 scalar, on the device or on the CPU
  Array samples;  ///< contiguous i64
  std::int64_t first_view = 0;
};

/// What views are made from.
struct ViewSource {
  formulas::ViewRecipe recipe;
  Array images;                               ///< contiguous u8 or f32 [n, channels, height, width]
  std::vector<formulas::ChannelStats> stats;  ///< one for each channel
};

inline formulas::Extent extent_of(const Array& images) {
  return {static_cast<int>(images.shape()[3]), static_cast<int>(images.shape()[2])};
}

}  // namespace weft
