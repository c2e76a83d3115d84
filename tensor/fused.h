// A backend's optional fused kernels: their groups and their arguments.
#pragma once

#include "tensor/array.h"
#include "tensor/kernels/color_augmentation.h"
#include "tensor/kernels/normalization.h"
#include "tensor/kernels/optimizers.h"

namespace weft {

/// The groups of fused kernels that a backend may leave out. Each has a plain twin as its fallback.
enum class Fused : std::uint8_t {
  softmax,
  batch_norm,
  layer_norm,
  max_pool,
  attention,
  mixed_precision,
  relu_bits,
  characteristic_function,
  optimizers,
  schedule,
  augmentation,
  map_backward,
  group_norm,
  grid_sample,
  lstm
};

bool has_fused(Device device, Fused group);

/// y = x̂ · weight + bias + residual, and then perhaps a ReLU, where x̂ = (x - mean) / √(variance +
/// eps). The first four arrays are contiguous [channels].
struct Normalization {
  Array mean;      ///< f64
  Array variance;  ///< f64
  Array weight;    ///< in the dtype that x is computed in, or undefined
  Array bias;      ///< likewise
  double eps = 0;
  bool relu = false;
  Array residual = {};  ///< like y, or undefined; only forward has one
  /// With a residual and Fused::relu_bits, contiguous u8 [rows, channels / 8] for bf16, or
  /// undefined. It gets a bit for each element of y: whether that is not at most 0.
  Array relu_bits = {};

  template <class T>
  formulas::Channels<T> channels() const {
    return {mean.size(),      mean.data<double>(), variance.data<double>(),
            weight.data<T>(), bias.data<T>(),      eps};
  }
};

/// The ReLU after a residual, whose mask cannot be worked out from x alone. Both are like x.
struct ReluMask {
  Array output;     ///< the forward's
  Array masked;     ///< gets the gradient where `output` is not at most 0, and 0 elsewhere
  Array bits = {};  ///< the forward's `relu_bits`, which are less to read than `output`
};

/// The arguments of `grid_sample`.
struct GridSampling {
  Array images;  ///< [images, channels, height, width]
  Array grid;    ///< [images, rows, columns, 2]
  bool align_corners = false;
  bool clips = false;  ///< moves a point that lies outside onto the border
};

struct RunningStatistics {
  Array mean;      ///< [channels]
  Array variance;  ///< likewise, and of the same dtype
  Array batches;   ///< an i64 scalar
};

/// y = x̂ · weight + bias within each row.
struct LayerNormalization {
  formulas::RowNorm norm;
  Array weight;  ///< contiguous [size], in the dtype that x is computed in, or undefined
  Array bias;    ///< likewise
};

/// The windows of a 2-D pooling. Each has a pixel in the image, and at most 256 taps.
struct Pooling {
  Size2d kernel;
  Size2d stride;
  Size2d padding;
};

/// One time step of an LSTM. Each array has a row for each sample, with adjacent elements.
struct LstmStep {
  // The state, which forward updates, or its gradient, which backward does.
  Array hidden;
  Array cell;
  /// What comes through the recurrent weight: to the gates in forward, and to `hidden` in backward.
  Array recurrent;
  /// [batch, 6 · width], from forward to backward: the four gates, and the old cell and hidden
  /// state.
  Array saved;
  Array goes_on;  ///< bool [batch, 1], or undefined; where it is false, the state passes through
};

struct AttentionSizes {
  DType dtype;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t key_width;
  std::int64_t value_width;
  bool has_mask;
};

/// out = softmax(scale · q·kᵀ + mask)·v, with scores in f32. A query that sees no key gives zeros.
/// The first four arrays are [batch, heads, tokens, width], not empty, and of one dtype. A width
/// has stride 1, and the other strides are free; those of k and v may be 0.
struct Attention {
  Array q;
  Array k;
  Array v;
  Array out;
  /// [batch, heads, queries, keys] with any strides, or undefined: bool, or of q's dtype.
  Array mask;
  double scale = 1;
  bool causal = false;  ///< query i sees keys 0 to i
  /// Contiguous f32 [batch, heads, queries], for the backend to pass each query's log-sum-exp from
  /// forward to backward. It is undefined if no backward will follow.
  Array log_sums = {};
  /// Likewise, for a number that it subtracts from the query's scores first. Under a mask of -1e9,
  /// one f32 could not hold the largest score and the logarithm of the sum.
  Array shifts = {};
};

/// The gradients at the arrays of an `Attention`, with their shapes. That at `out` is given, and
/// laid out as `out` is. The others are written, have stride 1 along the width, and overlap
/// nowhere.
struct AttentionGradients {
  Array q;
  Array k;
  Array v;
  Array out;
};

/// One parameter's share of a step. Its arrays are dense, and have one layout.
struct ParameterUpdate {
  Array weight;
  Array gradient;
  std::array<Array, 2> state = {};  ///< as many as the formula uses
  double lr_scale = 1;
  double weight_decay = 0;
  Index slot = 0;  ///< its index in `steps`

  template <class T>
  formulas::Parameter<T> as() const {
    return {weight.data<T>(),
            gradient.data<T>(),
            {state[0].data<T>(), state[1].data<T>()},
            weight.size(),
            lr_scale,
            weight_decay,
            slot};
  }
};

/// An optimizer's step, in place, on one or more parameters that have one dtype.
struct MultiTensorUpdate {
  formulas::Update formula;
  // These two scalars are on the device or on the CPU.
  Array lr;           ///< f64; the step is skipped unless `formulas::is_valid_lr`
  Array clip_factor;  ///< multiplies the gradients, and has their dtype
  /// Contiguous f64: each slot's steps, including this one. Undefined if the formula needs none.
  Array steps = {};
  std::vector<ParameterUpdate> parameters = {};
  /// For a layer-wise formula, contiguous f64 [parameters, 2]: the squared norms of each weight and
  /// of its direction. If it is undefined, every trust ratio is 1.
  Array squares = {};

  DType dtype() const { return parameters.front().weight.dtype(); }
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
