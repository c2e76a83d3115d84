#pragma once

#include <functional>
#include <string>

#include "tensor/array.h"
#include "tensor/kernels/characteristic_function.h"
#include "tensor/kernels/color_augmentation.h"
#include "tensor/kernels/formulas.h"
#include "tensor/kernels/image_view.h"
#include "tensor/kernels/normalization.h"
#include "tensor/kernels/philox.h"
#include "tensor/kernels/updates.h"
#include "tensor/kernels/windows.h"
#include "tensor/link.h"

namespace weft {

/// The three arrays of a 2-D convolution, each laid out channels-last. Any two give the third:
/// the output, or the gradient of the input or weight when `output` holds the output's gradient.
struct Convolution {
  enum class Part : std::uint8_t { input, weight, output };

  Array input;   ///< [images, channels, height, width]
  Array weight;  ///< [filters, channels / groups, kernel height, kernel width]
  Array output;  ///< [images, filters, output height, output width]
  Size2d stride;
  Size2d padding;
  Size2d dilation = 1;
  std::int64_t groups = 1;
};

/// y = x̂ · weight + bias, and then perhaps a ReLU, where x̂ = (x - mean) / √(variance + eps).
/// The arrays are contiguous [channels].
struct Normalization {
  Array mean;      ///< f64
  Array variance;  ///< f64
  Array weight;    ///< in the dtype that x is computed in, or undefined
  Array bias;      ///< likewise
  double eps = 0;
  bool relu = false;

  template <class T>
  formulas::Channels<T> channels() const {
    return {mean.size(),      mean.data<double>(), variance.data<double>(),
            weight.data<T>(), bias.data<T>(),      eps};
  }
};

struct RunningStatistics {
  Array mean;      ///< [channels]
  Array variance;  ///< likewise, and of the same dtype
  Array batches;   ///< an i64 scalar
};

/// What changes from one update to the next, as f64 scalars on the device or on the CPU. At a rate
/// that `formulas::is_rate` refuses, an update does nothing.
struct StepScalars {
  Array rate;
  Array steps;   ///< the present one included
  Array factor;  ///< on the gradient, and unlike those in its dtype
};

/// Row v · samples + s of a batch of views draws from `key[epoch][samples[s]][first_view + v]`.
struct ViewAddresses {
  RandomKey key;
  Array epoch;    ///< an i64 scalar, on the device or on the CPU
  Array samples;  ///< contiguous i64
  std::int64_t first_view = 0;
};

inline formulas::Extent extent_of(const Array& images) {
  return {static_cast<int>(images.shape()[3]), static_cast<int>(images.shape()[2])};
}

/// What `augment` makes its views from.
struct ViewSource {
  formulas::ViewRecipe recipe;
  Array images;                          ///< contiguous u8 or f32 [n, channels, height, width]
  std::vector<formulas::Levels> levels;  ///< one for each channel
};

/// The outcome of one of a backend's self-tests.
struct SelfTest {
  enum class Outcome : std::uint8_t { passed, unavailable, failed };

  std::string name;
  Outcome outcome;
  std::string detail;  ///< the relative error, or the reason
};

/// The fused kernels that a backend may leave out. Each has a plain twin made of required entries.
enum class Fused : std::uint8_t { softmax, batch_norm, layer_norm, characteristic_function };

/// Everything that a device does. Each backend is a library of its own, loaded on first use.
///
/// The contract suits a device that works asynchronously, in memory that the host cannot read:
/// - Calls take effect in order, and may return before they have run. Only downloads wait.
/// - Results go to arrays that the caller allocated, so no size depends on a device's data.
/// - Callers have checked shapes, dtypes and devices. Any array may be empty, unless stated.
/// - The same inputs and thread count give the same bits.
/// - bf16 goes only to the entries that move elements, to `map`, `reduce` and `softmax`, to the
///   products, and to batch normalisation as x, its gradient and the result.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string describe() const = 0;
  virtual bool has(Fused /*kernel*/) const { return true; }
  /// Throws an `InputError` if matmuls and convolutions cannot take this dtype.
  virtual void check_supports(DType /*dtype*/) const {}
  /// Compares each path through a vendor's library with the CPU's result, in a few seconds.
  virtual void self_test(const std::function<void(const SelfTest&)>& /*report*/) {}
  /// cuDNN's description of the device, from which it can plan on a machine without one.
  virtual std::string serialized_properties() { return {}; }

  // Memory. Only `Allocator` calls the first two.

  /// A block aligned to at least 64 bytes, or null if there is no room.
  virtual void* allocate(std::int64_t bytes) = 0;
  virtual void release(void* block) = 0;
  /// `out` is contiguous. The caller may reuse `host` as soon as this returns.
  virtual void upload(const void* host, const Array& out) = 0;
  /// `x` is contiguous.
  virtual void download(const Array& x, void* host) = 0;
  /// The same in two halves. The function that this returns waits for no later call's work.
  virtual std::function<void(void* host)> start_download(const Array& x) = 0;
  /// Joins the devices of other ranks; all call this together. Where they cannot be joined the
  /// result says why, and arrays must travel by way of the host.
  virtual Connection connect(const LinkOptions& options) = 0;

  // Elementwise, on arrays of one shape and any strides. Except in `copy`, `out` has no gaps.

  virtual void fill(double value, const Array& out) = 0;
  /// Converts to the dtype of `out`. `x` may be a broadcast scalar on the CPU.
  virtual void copy(const Array& x, const Array& out) = 0;
  virtual void map(const formulas::Unary& formula, const Array& x, const Array& out) = 0;
  /// Either of `a` and `b` may be a broadcast `Array::number`, and either may be `out`.
  virtual void map(const formulas::Binary& formula, const Array& a, const Array& b,
                   const Array& out) = 0;
  /// Leaves `out` as it is where the bool `mask` is false. `x` may be a broadcast scalar on the
  /// CPU.
  virtual void copy_where(const Array& mask, const Array& x, const Array& out) = 0;
  /// The contiguous `out` gets the draws from place `first` on.
  virtual void random(Distribution distribution, RandomKey key, std::int64_t first,
                      const Array& out) = 0;

  // Along the middle of [outer, n, inner]. Only `index` may be strided.

  /// `x` is floating-point or i64. `out` is [outer, inner], of that dtype or, for the first, of
  /// f64.
  virtual void reduce(const formulas::Reduction& formula, const Array& x, const Array& out) = 0;
  /// exp(x) over its sum, or the logarithm of that.
  virtual void softmax(const Array& x, bool logarithm, const Array& out) = 0;
  /// `x` is f32, f64 or i64. Each place gets the sum up to it, or from it on.
  virtual void running_sum(const Array& x, bool backwards, const Array& out) = 0;
  /// The i64 places of the elements in that order. Equal ones keep theirs.
  virtual void argsort(const Array& x, formulas::Order order, const Array& out) = 0;
  /// For each window, the weighted sum of its floating-point elements.
  virtual void window_sums(const Windows& windows, const Array& x, const Array& out) = 0;
  /// For each window, the i64 place of its first largest element.
  virtual void window_argmax(const Windows& windows, const Array& x, const Array& out) = 0;
  /// `out` is [outer, 2 · frequencies, inner]: Σ cos(t·x) for each frequency t, then Σ sin(t·x).
  virtual void characteristic_sums(const formulas::Frequencies& waves, const Array& x,
                                   const Array& out) = 0;
  /// The gradient of `x`, from that of those sums.
  virtual void characteristic_sums_backward(const formulas::Frequencies& waves, const Array& x,
                                            const Array& gradient, const Array& out) = 0;
  /// out[o, j, i] = x[o, index[o, j, i], i]. An index out of range is an `Error` that names `op`,
  /// thrown here or by a later download.
  virtual void gather(const char* op, const Array& x, const Array& index, const Array& out) = 0;
  /// out[o, index[o, j, i], i] += x[o, j, i], with errors as in `gather`.
  virtual void scatter_add(const char* op, const Array& x, const Array& index,
                           const Array& out) = 0;

  // Products, of arrays that are not empty.

  /// [batch, m, k] times [batch, k, n], into contiguous [batch, m, n]. Each matrix is row-major or
  /// column-major, with rows or columns that don't overlap. A contiguous `bias` [n], if defined, is
  /// added to each row.
  virtual void matmul(const Array& a, const Array& b, const Array& bias, const Array& out) = 0;
  /// Writes the part `unknown`, from the other two.
  virtual void convolve(const Convolution& convolution, Convolution::Part unknown) = 0;

  // Batch normalisation, on contiguous [rows, channels]. Sums are f64 [2, channels].

  /// Each channel's mean and biased variance; zeros if there is no row.
  virtual void batch_norm_stats(const Array& x, const Array& out) = 0;
  virtual void batch_norm(const Normalization& norm, const Array& x, const Array& out) = 0;
  /// Σ g and Σ g·x̂, where g is `gradient` taken back through the ReLU.
  virtual void batch_norm_sums(const Normalization& norm, const Array& x, const Array& gradient,
                               const Array& out) = 0;
  /// weight · (g - E[g] - x̂ · E[g·x̂]) / √(variance + eps), with g as above. The means are `sums`
  /// over `rows`, or 0 if that is 0.
  virtual void batch_norm_backward(const Normalization& norm, const Array& x, const Array& gradient,
                                   const Array& sums, std::int64_t rows, const Array& out) = 0;
  /// Counts one more batch, and moves the running statistics toward that batch's f64 ones.
  virtual void update_running_stats(const formulas::RunningUpdate& formula, const Array& mean,
                                    const Array& variance, const RunningStatistics& running) = 0;

  // Normalisation within each row of contiguous [rows, size], which is not empty.

  virtual void layer_norm(const formulas::RowNorm& norm, const Array& x, const Array& out) = 0;
  virtual void layer_norm_backward(const formulas::RowNorm& norm, const Array& x,
                                   const Array& gradient, const Array& out) = 0;

  // Optimizers, in place, on arrays without gaps that are laid out alike.

  /// `velocity` is undefined when there is no momentum.
  virtual void update(const formulas::SgdUpdate& formula, const StepScalars& step,
                      const Array& weight, const Array& gradient, const Array& velocity) = 0;
  virtual void update(const formulas::AdamWUpdate& formula, const StepScalars& step,
                      const Array& weight, const Array& gradient, const Array& mean,
                      const Array& mean_square) = 0;

  // Random views. `out` has a row for each address.

  /// The channels-last `out` gets views of the images that the samples name, at its own size. An
  /// index out of range is an error, as in `gather`.
  virtual void augment(const ViewAddresses& rows, const ViewSource& source, const Array& out) = 0;
  /// Finishes, in place, views that `augment` has neither erased nor normalised.
  virtual void retouch(const ViewAddresses& rows, const formulas::ViewRecipe& view,
                       const formulas::RetouchRecipe& recipe, const Array& out) = 0;
  /// Each row of the contiguous f64 `out` gets the first uniform draws at its address.
  virtual void draw_rows(const ViewAddresses& rows, const Array& out) = 0;
};

/// Throws if the device cannot be used.
WEFT_API Backend& backend(Device device);

/// The GPU whose turn it is for this rank, or the CPU if none can be used.
Device device_for(int rank);

}  // namespace weft

// All that a backend's library exports.

/// The backend is never destroyed.
extern "C" [[gnu::visibility("default")]] weft::Backend* weft_backend(int device_index);
/// For GPUs only. Throws an `Error` with the reason if there is none.
extern "C" [[gnu::visibility("default")]] int weft_device_count();
