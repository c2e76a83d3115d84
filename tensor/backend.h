// The interface that a device implements.
#pragma once

#include <weft/tensor/error.h>

#include "tensor/fused.h"
#include "tensor/kernels/characteristic_function.h"
#include "tensor/kernels/windows.h"
#include "tensor/runtime/device_transport.h"
#include "tensor/solver.h"

namespace weft {

/// The three arrays of a 2-D convolution, each laid out channels-last. Any two determine the third:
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

/// The real FFT of length n is X[k] = w[k] · Σ x[j] · exp(-2πi·jk/n), for k up to n / 2. Its
/// adjoint is x[j] = Σ w[k] · Re(X[k] · exp(2πi·jk/n)), which does not read an edge's imaginary
/// part.
struct RealFft {
  bool is_inverse;     ///< whether it is the adjoint
  double edge_scale;   ///< w[0], and for an even n also w[n / 2]
  double inner_scale;  ///< the other w
};

struct SelfTest {
  enum class Outcome : std::uint8_t { passed, unavailable, failed };

  std::string name;
  Outcome outcome;
  std::string detail;  ///< the relative error, or the reason
};

/// A function's calls to a backend, as a graph.
struct CapturedGraph {
  std::function<void()> replay;  ///< repeats them, with the same arguments and addresses
  std::string why_not;           ///< if there is no `replay`
};

/// Everything that a device does. Each backend is a shared library, loaded on first use. One that
/// implements only the pure virtual functions, the required core, runs everything.
///
/// The contract suits a device that works asynchronously, in memory that the host cannot read:
/// - Calls take effect in order, and may return before they have run. Only downloads wait.
/// - Results go to arrays that the caller allocated, so no size depends on a device's data.
/// - Callers have checked shapes, dtypes and devices. Any array may be empty, unless stated.
/// - The same inputs and thread count give the same bits.
/// - bf16 goes only to the entries that move elements, to the maps, `reduce`, `softmax`, `matmul`
///   and `convolve`, and to batch norm, layer norm, pooling and attention as x, the result and
///   their gradients.
class Backend {
 public:
  virtual ~Backend() = default;

  // ---- The required core ----

  virtual std::string describe() const = 0;

  // Memory. Only `Allocator` calls the first two.

  /// A block aligned to at least 64 bytes, or null if the device is out of memory.
  virtual void* allocate(std::int64_t bytes) = 0;
  virtual void release(void* block) = 0;
  /// `out` is contiguous. The caller may reuse `host` as soon as this returns.
  virtual void upload(const void* host, const Array& out) = 0;
  /// `x` is contiguous.
  virtual void download(const Array& x, void* host) = 0;

  // Elementwise, on arrays of one shape and any strides. In a unary `map`, `out` is dense.

  /// Converts to the dtype of `out`. `x` may be a broadcast scalar on the CPU.
  virtual void copy(const Array& x, const Array& out) = 0;
  /// The same for one dtype, and only where the bool `mask` is true.
  virtual void copy_where(const Array& mask, const Array& x, const Array& out) = 0;
  virtual void map(const formulas::Unary& formula, const Array& x, const Array& out) = 0;
  /// Either of `a` and `b` may be a broadcast `Array::number`, and either may be `out`.
  virtual void map(const formulas::Binary& formula, const Array& a, const Array& b,
                   const Array& out) = 0;
  /// The contiguous `out` gets the key's random numbers from index `first` on.
  virtual void random(Distribution distribution, RandomKey key, std::int64_t first,
                      const Array& out) = 0;

  // Along the middle dimension of [outer, n, inner]. Only `index` may be strided.

  /// `x` is floating-point or i64. `out` is [outer, inner], of that dtype or, for floats, of f64.
  virtual void reduce(const formulas::Reduction& formula, const Array& x, const Array& out) = 0;
  /// The cumulative sum of f32, f64 or i64, from the front or from the back.
  virtual void running_sum(const Array& x, bool backwards, const Array& out) = 0;
  /// The i64 indices of a stable sort.
  virtual void argsort(const Array& x, formulas::Order order, const Array& out) = 0;
  /// For each window, the weighted sum of its floating-point elements.
  virtual void window_sums(const Windows& windows, const Array& x, const Array& out) = 0;
  /// For each window, the i64 index of its first largest element.
  virtual void window_argmax(const Windows& windows, const Array& x, const Array& out) = 0;
  /// out[o, j, i] = x[o, index[o, j, i], i]. An index out of range is an `Error` that names `op`,
  /// thrown here or by a later download.
  virtual void gather(const char* op, const Array& x, const Array& index, const Array& out) = 0;
  /// Combines x[o, j, i] into out[o, index[o, j, i], i], in the order of j, with errors as in
  /// `gather`.
  virtual void scatter(const char* op, const formulas::Combination& combine, const Array& x,
                       const Array& index, const Array& out) = 0;

  // Matmul and convolution, of arrays that are not empty.

  /// [batch, m, k] times [batch, k, n], into contiguous [batch, m, n]. Each matrix is row-major or
  /// column-major, with rows or columns that don't overlap. A contiguous `bias` [n], if defined, is
  /// added to each row.
  virtual void matmul(const Array& a, const Array& b, const Array& bias, const Array& out) = 0;
  /// Computes the part `unknown` from the other two.
  virtual void convolve(const Convolution& convolution, Convolution::Part unknown) = 0;

  // ---- Optional, with defaults that work ----
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
  // NOLINTBEGIN(misc-unused-parameters)

  virtual void fill(double value, const Array& out) {
    copy(Array::number(value, out.dtype()).broadcast_to(out.shape()), out);
  }
  /// `a` where the bool `mask` is true, and else `b`. The arrays are as in a binary `map`.
  virtual void select(const Array& mask, const Array& a, const Array& b, const Array& out) {
    copy(b, out);
    copy_where(mask, a, out);
  }
  /// The first k indices of `argsort`, for `out` [outer, k, inner], which is not empty.
  virtual void top_indices(const Array& x, formulas::Order order, const Array& out) {
    const Array all = Array::empty(x.shape(), DType::i64, x.device());
    argsort(x, order, all);
    copy(all.slice(1, 0, out.shape()[1]), out);
  }
  /// Unless the bool scalar `holds` is true, the `message` is an `Error`, thrown as in `gather`.
  virtual void require(const char* message, const Array& holds) {
    bool is_true = false;
    download(holds, &is_true);
    if (!is_true) throw Error(message);
  }
  /// The `cudaStream_t` that orders the calls, or null.
  virtual void* stream() { return nullptr; }
  /// `download` in two halves. A GPU's second half should not wait for the work of later calls.
  virtual std::function<void(void* host)> start_download(const Array& x) {
    return [this, x](void* host) { download(x, host); };
  }
  /// Connects the devices of all ranks, which call this together. If they cannot be connected, the
  /// result says why, and arrays must travel through the host.
  virtual Connection connect(const ConnectOptions& options) {
    return {nullptr, "the device's backend has no collectives"};
  }
  /// Runs `body` once, and captures its calls unless they transfer data to or from the host, draw
  /// random numbers or release memory.
  virtual CapturedGraph capture(const std::function<void()>& body) {
    body();
    return {nullptr, "the device's backend has no graphs"};
  }
  /// Adds the gradient of the input to `convolution.input`, or returns false and leaves that as it
  /// is.
  virtual bool add_input_gradient(const Convolution& convolution) { return false; }
  /// x · weightᵀ + bias, of matrices, with the bits that `matmul` would give; or returns false.
  /// The weight is likely to come again, as in inference or an LSTM's steps. It and the optional
  /// bias may be in f32 where x is in bf16, and are then rounded.
  virtual bool linear(const Array& x, const Array& weight, const Array& bias, const Array& out) {
    return false;
  }
  /// The device's matrix decompositions. Without them, matrices travel to the `host_solver`.
  virtual Solver* solver() { return nullptr; }
  /// Transforms each row of a contiguous f32 or f64 matrix that is not empty, or returns false, and
  /// the CPU then does. A spectrum's row has the real and the imaginary part of each frequency.
  virtual bool real_fft(const RealFft& fft, std::int64_t n, const Array& x, const Array& out) {
    return false;
  }
  /// Throws an `InputError` if the device's matmuls and convolutions cannot take this dtype.
  virtual void check_supports(DType dtype) const {}
  /// Compares each path through a vendor's library with the CPU's result, in a few seconds.
  virtual void self_test(const std::function<void(const SelfTest&)>& report) {}
  /// cuDNN's description of the device, from which it can plan on a machine without one.
  virtual std::string serialized_properties() { return {}; }

  // ---- Optional fused kernels, each called only if `has` is true for its group ----

  virtual bool has(Fused group) const { return false; }

  /// Fused::map_backward: the rule of a formula that derives from `formulas::FusedRule`, given the
  /// input or the output that it reads. The arrays are floating-point, and as in a unary `map`.
  virtual void map_backward(const formulas::Unary& formula, const Array& gradient,
                            const Array& saved, const Array& out) {
    missing(__func__);
  }

  /// Fused::softmax: softmax or log-softmax, along the middle of [outer, n, inner].
  virtual void softmax(const Array& x, bool logarithm, const Array& out) { missing(__func__); }

  // Fused::batch_norm, on contiguous [rows, channels]. Sums are f64 [2, channels].

  /// Each channel's mean and biased variance; zeros if there is no row.
  virtual void batch_norm_stats(const Array& x, const Array& out) { missing(__func__); }
  virtual void batch_norm(const Normalization& norm, const Array& x, const Array& out) {
    missing(__func__);
  }
  /// The convolution's output, normalised. Only inference calls this, so the weight is likely to
  /// come again. It may be in f32 where the input is in bf16, and is then rounded.
  virtual void convolve_and_normalize(const Convolution& convolution, const Normalization& norm) {
    Convolution first = convolution;
    first.weight = convolution.weight.to(convolution.input.dtype());
    first.output = Array::empty_like(convolution.output);
    convolve(first, Convolution::Part::output);
    const auto rows = [](const Array& x) {
      return x.permute(channels_last(4)).reshape({x.size() / x.shape()[1], x.shape()[1]});
    };
    batch_norm(norm, rows(first.output), rows(convolution.output));
  }
  /// Σ g and Σ g·x̂, where g is `gradient` taken back through the ReLU: that of `norm`, or that of
  /// `mask` if its arrays are defined, but never both.
  virtual void batch_norm_sums(const Normalization& norm, const Array& x, const Array& gradient,
                               const ReluMask& mask, const Array& out) {
    missing(__func__);
  }
  /// weight · (g - E[g] - x̂ · E[g·x̂]) / √(variance + eps), with g as above. The means are `sums`
  /// divided by `rows`, or 0 if that is 0.
  virtual void batch_norm_backward(const Normalization& norm, const Array& x, const Array& gradient,
                                   const Array& sums, std::int64_t rows, const Array& out) {
    missing(__func__);
  }
  /// Counts one more batch, and moves the running statistics toward that batch's f64 ones.
  virtual void update_running_stats(const formulas::RunningUpdate& formula, const Array& mean,
                                    const Array& variance, const RunningStatistics& running) {
    missing(__func__);
  }

  // Fused::layer_norm, within each row of contiguous [rows, size], which is not empty. x and y are
  // computed in one dtype, but either may be stored as bf16, and so is its gradient.

  virtual void layer_norm(const LayerNormalization& norm, const Array& x, const Array& out) {
    missing(__func__);
  }
  /// `sums`, if defined, is [2, size] in the computed dtype, and gets Σ g and Σ g·x̂ over the rows.
  virtual void layer_norm_backward(const LayerNormalization& norm, const Array& x,
                                   const Array& gradient, const Array& out, const Array& sums) {
    missing(__func__);
  }

  // Fused::group_norm, on f32 or f64 [images, channels, pixels], which is not empty. All such
  // arrays are row-major, or all channels-last. The weight and the bias are [channels].

  virtual void group_norm(const LayerNormalization& norm, std::int64_t groups, const Array& x,
                          const Array& out) {
    missing(__func__);
  }
  /// `sums` is f64 [2, images, channels], and gets Σ g and Σ g·x̂ over the pixels.
  virtual void group_norm_backward(const LayerNormalization& norm, std::int64_t groups,
                                   const Array& x, const Array& gradient, const Array& out,
                                   const Array& sums) {
    missing(__func__);
  }

  // Fused::max_pool, on floating-point channels-last [images, channels, height, width], not empty.

  /// `taps`, if defined, is u8 and like `out`. It gets the row-major index, within the kernel, of
  /// each window's first largest element, where NaN is larger than any number.
  virtual void max_pool(const Pooling& pooling, const Array& x, const Array& out,
                        const Array& taps) {
    missing(__func__);
  }
  virtual void max_pool_backward(const Pooling& pooling, const Array& gradient, const Array& taps,
                                 const Array& out) {
    missing(__func__);
  }

  // Fused::grid_sample: bilinear, of f32 or f64 images that are not empty. The images and their
  // gradients are channels-last, and the grid and its gradient are contiguous.

  virtual void grid_sample(const GridSampling& sampling, const Array& out) { missing(__func__); }
  /// Either result may be undefined. `to_images` starts as zeros.
  virtual void grid_sample_backward(const GridSampling& sampling, const Array& gradient,
                                    const Array& to_images, const Array& to_grid) {
    missing(__func__);
  }

  // Fused::lstm, in f32 or f64. The gates are in PyTorch's order: input, forget, candidate, output.

  virtual void lstm_step(const LstmStep& step, const Array& projected) { missing(__func__); }
  /// `gradient` is that at the step's output. `to_gates` gets that before the gates' activations.
  virtual void lstm_step_backward(const LstmStep& step, const Array& gradient,
                                  const Array& to_gates) {
    missing(__func__);
  }

  // Fused::attention.

  /// Whether the kernels are meant for such a problem.
  virtual bool suits_attention(const AttentionSizes& sizes) const { return false; }
  /// Both return false if they decline after all, and the twin then runs.
  virtual bool attention(const Attention& attention) { missing(__func__); }
  virtual bool attention_backward(const Attention& attention, const AttentionGradients& gradients) {
    missing(__func__);
  }

  // Fused::mixed_precision, which spares autocast some casts. With it, `reduce`, and `matmul`
  // without a bias, also take bf16 with an `out` of f32. All arrays here are contiguous.

  /// Rounds two f32 arrays to bf16, such as a layer's weight and bias. `b` may be undefined.
  virtual void round_both(const Array& a, const Array& b, const Array& a_out, const Array& b_out) {
    missing(__func__);
  }
  /// f32 plus bf16, of one shape, into f32.
  virtual void add_mixed(const Array& wide, const Array& narrow, const Array& out) {
    missing(__func__);
  }

  // Fused::characteristic_function, for SIGReg, along the middle of [outer, n, inner].

  /// `out` is [outer, 2 · frequencies, inner]: Σ cos(t·x) for each frequency t, then Σ sin(t·x).
  virtual void characteristic_sums(const formulas::Frequencies& frequencies, const Array& x,
                                   const Array& out) {
    missing(__func__);
  }
  virtual void characteristic_sums_backward(const formulas::Frequencies& frequencies,
                                            const Array& x, const Array& gradient,
                                            const Array& out) {
    missing(__func__);
  }

  // Fused::optimizers and Fused::schedule. Their plain twins are in optim/.

  virtual void update(const MultiTensorUpdate& step) { missing(__func__); }
  /// For a layer-wise formula, fills `step.squares` with the sums over these arrays.
  virtual void layer_squares(const MultiTensorUpdate& step) { missing(__func__); }
  /// The f64 scalar `out` gets the sum over one or more dense arrays, all f32 or all f64.
  virtual void sum_of_squares(const std::vector<Array>& arrays, const Array& out) {
    missing(__func__);
  }
  /// Adds 1 to each of the contiguous f64 `steps`, if the scalar `lr` is valid.
  virtual void count_step(const Array& lr, const Array& steps) { missing(__func__); }
  /// Both arrays are contiguous f64.
  virtual void schedule(const formulas::WarmupCosine& formula, const Array& x, const Array& out) {
    missing(__func__);
  }

  // Fused::augmentation. `out` has a row for each key.

  /// The channels-last `out` gets views of the samples' images, at its own size. An index out of
  /// range is an error, as in `gather`.
  virtual void augment(const ViewKeys& rows, const ViewSource& source, const Array& out) {
    missing(__func__);
  }
  /// Finishes, in place, views that `augment` has neither erased nor normalised.
  virtual void augment_color(const ViewKeys& rows, const formulas::ViewRecipe& view,
                             const formulas::ColorRecipe& recipe, const Array& out) {
    missing(__func__);
  }
  /// Each row of the contiguous f64 `out` gets the first uniform numbers of its key.
  virtual void uniform_rows(const ViewKeys& rows, const Array& out) { missing(__func__); }

  // NOLINTEND(misc-unused-parameters)
#pragma GCC diagnostic pop

 private:
  [[noreturn]] void missing(const std::string& kernel) const {
    throw Error(kernel + ": the backend '" + describe() + "' does not implement this fused kernel");
  }
};

/// Throws if the device cannot be used.
WEFT_API Backend& backend(Device device);
/// The GPU for this local rank, by round robin, or the CPU if no GPU can be used.
Device device_for(int rank);

}  // namespace weft

// All that a backend's library exports.

/// The backend is never destroyed.
extern "C" [[gnu::visibility("default")]] weft::Backend* weft_backend(int device_index);
/// For GPUs only. Throws an `Error` with the reason if there is none.
extern "C" [[gnu::visibility("default")]] int weft_device_count();
